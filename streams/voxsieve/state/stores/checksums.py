"""Checksummed frames, for a store that appends to a value without reading it."""

import struct

from xxhash import xxh3_64_intdigest as compute_checksum

__all__ = ["compute_checksum", "decode_frames", "encode_frame", "hash_text"]

_HEADER = struct.Struct("<IQ")  # The payload's size and checksum.
_HEADER_SIZE = _HEADER.size


def hash_text(text: str) -> int:
    """63 bits, so that it fits a SQLite integer."""
    return compute_checksum(text.encode()) >> 1


def encode_frame(payload: bytes | None, seed: int) -> bytes:
    """`seed` identifies the payload's location, so a frame is invalid anywhere else. No payload gives no frame."""
    return _HEADER.pack(len(payload), compute_checksum(payload, seed)) + payload if payload else b""


def decode_frames(data: bytes, seed: int) -> bytes:
    """Concatenate the payloads of consecutive frames. Raise `ValueError` if a checksum does not match."""
    payload = data[_HEADER_SIZE:]
    if payload and _HEADER.unpack_from(data) == (len(payload), compute_checksum(payload, seed)):
        return payload  # Most values have one frame.
    result, offset = [], 0
    while offset + _HEADER_SIZE < len(data):
        size, checksum = _HEADER.unpack_from(data, offset)
        offset += _HEADER_SIZE + size
        if compute_checksum(payload := data[offset - size : offset], seed) != checksum:
            break
        result.append(payload)
        if offset == len(data):
            return b"".join(result)
    raise ValueError("checksum mismatch")
