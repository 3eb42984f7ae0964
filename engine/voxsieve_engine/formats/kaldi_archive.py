"""Vectors in Kaldi's `.ark` files, and in the `.scp` files that index them.

kaldiio and kaldi-native-io are unsuitable: both run the commands in an `.scp` file, and kaldiio unpickles entries.
"""

import codecs
import mmap
import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.formats.kaldi_tables import is_command, read_table, resolve_location

_KEY = re.compile(rb"\s*(\S+)\s")
_TEXT_OBJECT = re.compile(rb"\s*\[([^\]]*)\]")
_BINARY_HEADER = re.compile(rb"\0B(\w{2,3}) ")
_DTYPES: dict[bytes, np.dtype] = {
    b"FV": np.dtype("<f4"),
    b"DV": np.dtype("<f8"),
    b"FM": np.dtype("<f4"),
    b"DM": np.dtype("<f8"),
}
_INTEGER = struct.Struct("<xi")  # The first byte is the integer's size.
_MAX_MAPPED_ARCHIVES = 64


def read_ark(path: Path) -> Iterator[tuple[str, Array]]:
    """Yield each key and its vector. A malformed entry raises ValueError."""
    data, offset = path.read_bytes().removeprefix(codecs.BOM_UTF8), 0
    while match := _KEY.match(data, offset):
        key = match[1].decode()
        vector, offset = _parse_vector(data, match.end(), key)
        yield key, vector
    if data[offset:].strip():
        raise ValueError(f"the entry at byte {offset} is truncated")


def read_scp(path: Path) -> Iterator[tuple[str, Array | str]]:
    """Yield each key and its vector, or the reason why its archive cannot be opened."""

    @lru_cache(_MAX_MAPPED_ARCHIVES)
    def map_archive(location: str) -> bytes | mmap.mmap:
        archive_path = resolve_location(location, path)
        if not archive_path.stat().st_size:  # Also true of a FIFO, which would block.
            return b""
        with archive_path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    for key, value in read_table(path).items():
        if is_command(value):
            yield key, "the entry is a command, which is never run; write its output to an .ark file, and list that"
            continue
        location, offset = match.groups() if (match := re.fullmatch(r"(.+):(\d{1,18})", value)) else (value, "0")
        try:
            data = map_archive(location)
        except OSError as error:
            yield key, f"cannot open {location}: {error.strerror}"
        else:
            yield key, _parse_vector(data, int(offset), key)[0].copy()  # A view would keep the archive open.


def _parse_vector(data: bytes | mmap.mmap, offset: int, key: str) -> tuple[Array, int]:
    """Return a vector or the row of a 1×D matrix, and the offset after it."""
    if match := _BINARY_HEADER.match(data, offset):
        return _parse_binary_vector(data, match.end(), match[1], key)
    if not (match := _TEXT_OBJECT.match(data, offset)):
        raise ValueError(f"there is no complete Kaldi vector for {key!r} at byte {offset}")
    rows = [row for line in match[1].splitlines() if (row := line.split())] or [[]]
    _check_row_count(len(rows), len(rows[0]), key)
    return np.array(rows[0], np.float64), match.end()


def _parse_binary_vector(data: bytes | mmap.mmap, offset: int, type_token: bytes, key: str) -> tuple[Array, int]:
    if type_token.startswith(b"CM"):
        raise ValueError(f"{key!r} is a compressed matrix ({type_token.decode()}); decompress it with copy-matrix")
    if type_token not in _DTYPES:
        raise ValueError(f"{key!r} has the Kaldi type {type_token.decode()}, which is not a vector")
    dtype, is_matrix = _DTYPES[type_token], type_token.endswith(b"M")
    values_offset = offset + _INTEGER.size * (1 + is_matrix)
    if values_offset > len(data):
        raise ValueError(f"{key!r} is truncated")
    (dim,) = _INTEGER.unpack_from(data, values_offset - _INTEGER.size)
    if is_matrix:
        _check_row_count(_INTEGER.unpack_from(data, offset)[0], dim, key)
    end_offset = values_offset + dim * dtype.itemsize
    if not values_offset <= end_offset <= len(data):
        raise ValueError(f"{key!r} is truncated")
    return np.frombuffer(data, dtype, dim, values_offset), end_offset


def _check_row_count(row_count: int, dim: int, key: str) -> None:
    if row_count != 1:
        raise ValueError(f"{key!r} is a {row_count}×{dim} matrix, such as frames of features, and not one vector")
