"""Locates the samples of WAV files.

FFmpeg reads only the first of concatenated files, reads a big-endian one as little-endian, and does not reveal
truncation. It also searches PCM for a hidden codec, which takes longer than decoding it.
"""

import struct
from collections.abc import Iterator

from voxsieve_engine.audio.encoding import Encoding, check_channel_count, check_sample_rate
from voxsieve_engine.audio.part import TAG_SIGNATURES, Part, is_placeholder_size
from voxsieve_engine.common.errors import AudioError

_MAX_CHUNK_COUNT = 1_000
_EXTENSIBLE_FORMAT_TAG = 0xFFFE
# By format tag and bits per sample.
_SAMPLE_TYPES = {(1, 16): "s16", (1, 24): "s24", (1, 32): "s32", (3, 32): "f32", (3, 64): "f64"}
_BYTE_CODECS = {(1, 8): "u8", (6, 8): "alaw", (7, 8): "mulaw"}
# DTS in 14-bit and 16-bit words, and IEC 61937, in a file that claims to be 16-bit PCM.
_BITSTREAM_SYNC_WORDS = (
    b"\xff\x1f\x00\xe8",
    b"\x1f\xff\xe8\x00",
    b"\xfe\x7f\x01\x80",
    b"\x7f\xfe\x80\x01",
    b"\x72\xf8\x1f\x4e",
)
_BITSTREAM_SEARCH_BYTES = 8192


def is_wav(header: bytes) -> bool:
    return header[:4] in (b"RIFF", b"RIFX") and header[8:12] == b"WAVE"


def split_wav(whole: Part, start: int, *, reads_past_header: bool) -> Iterator[Part]:
    """With `reads_past_header`, include audio after the size that the first header declares."""
    while True:
        header = whole.read_bytes(start, 8)
        order = ">" if header.startswith(b"RIFX") else "<"
        if not (chunks := _find_chunks(whole, start, order)):
            yield Part(whole.file, start, whole.end)
            return
        format_chunk, data_start, data_size = chunks
        (byte_rate,) = struct.unpack_from(order + "I", format_chunk, 8)
        data_end = whole.end if is_placeholder_size(data_size) else data_start + data_size
        riff_end = max(start + 8 + struct.unpack(order + "4xI", header)[0], data_end)
        following = whole.read_bytes(riff_end, 256) if reads_past_header else b""
        # A recorder that crashed leaves the size from its last header update, and sizes wrap at 4 GiB.
        if riff_end == data_end < whole.end - max(byte_rate, 4096) and _is_sample_data(following):
            data_end = whole.end
        is_truncated = whole.ends_before(data_end)
        declared_seconds = data_size / byte_rate if is_truncated and byte_rate else None
        encoding = _find_encoding(format_chunk, order)
        if encoding and not (encoding.codec == "s16le" and _has_bitstream(whole, data_start)):
            yield Part(whole.file, data_start, min(data_end, whole.end), encoding, is_truncated, declared_seconds)
        else:
            end = riff_end if is_wav(following) else whole.end
            yield Part(whole.file, start, end, None, is_truncated, declared_seconds)
        if not is_wav(following):
            return
        start = riff_end


def _find_chunks(whole: Part, start: int, order: str) -> tuple[bytes, int, int] | None:
    """Return the content of the `fmt ` chunk, and the offset and size of the `data` chunk's."""
    offset, format_chunk = start + 12, b""
    for _ in range(_MAX_CHUNK_COUNT):
        if len(header := whole.read_bytes(offset, 8)) < 8:
            break
        name, size = struct.unpack(order + "4sI", header)
        if name == b"data":
            return (format_chunk, offset + 8, size) if len(format_chunk) >= 16 else None
        if name == b"fmt ":
            format_chunk = whole.read_bytes(offset + 8, min(size, 40))
        offset += 8 + size + size % 2
    return None


def _find_encoding(format_chunk: bytes, order: str) -> Encoding | None:
    """None for a codec or a sample alignment that is left to FFmpeg."""
    format_tag, channel_count, rate, _, frame_bytes, bit_count = struct.unpack_from(order + "HHIIHH", format_chunk)
    if format_tag == _EXTENSIBLE_FORMAT_TAG:
        subformat = format_chunk[24:28]
        # Writers of big-endian files differ in the byte order of the subformat.
        format_tag = int.from_bytes(subformat, "little") if order == "<" else max(subformat, default=0)
    key, suffix = (format_tag, bit_count), "le" if order == "<" else "be"
    codec = _SAMPLE_TYPES[key] + suffix if key in _SAMPLE_TYPES else _BYTE_CODECS.get(key)
    if codec and frame_bytes * 8 == channel_count * bit_count:
        check_sample_rate(rate)
        check_channel_count(channel_count)
        return Encoding(codec, rate, channel_count)
    if order == ">":
        raise AudioError(
            f"big-endian WAV (RIFX) with format tag {format_tag} and {bit_count}-bit samples is not supported; "
            "convert it with sox"
        )
    return None


def _has_bitstream(whole: Part, data_start: int) -> bool:
    data = whole.read_bytes(data_start, _BITSTREAM_SEARCH_BYTES)
    return any(sync_word in data for sync_word in _BITSTREAM_SYNC_WORDS)


def _is_sample_data(data: bytes) -> bool:
    """False for padding, a tag, a chunk or another WAV file."""
    data = data.removeprefix(b"\0")  # A chunk of odd size has one byte of padding.
    is_chunk = data[:4].replace(b" ", b"").isalnum() and data[7:8] == b"\0"
    return any(data) and not (is_chunk or data.startswith((*TAG_SIGNATURES, b"RIFF", b"RIFX")))
