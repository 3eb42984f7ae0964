"""A recording, and decoding it to samples."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import ArrayLike

from voxsieve_engine.audio.arrays import encode_wav
from voxsieve_engine.audio.encoding import BY_EXTENSION
from voxsieve_engine.audio.file import FileDecoder
from voxsieve_engine.audio.time_range import cut_time_range
from voxsieve_engine.audio.warnings import WarningLog
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import AudioError

MAX_HOURS = 4.0
# Version 1 reads only the first track, and ignores timestamps. Stored channels and spans refer to their own version.
DECODER_VERSION = 2


@dataclass(frozen=True)
class ContentHash:
    _state: "hashlib._Hash"  # noqa: UP037 (the name exists only in type stubs)
    time_range: tuple[float, float | None] | None = None

    @property
    def sha256(self) -> str:
        return self._state.hexdigest()

    def compute_digest(self, channel: int | None) -> int:
        """A 64-bit identifier of the content, `time_range` and `channel`, which detects duplicate recordings."""
        state = self._state.copy()
        state.update(f"{channel}".encode())
        if self.time_range:
            state.update("".join(f"@{seconds:.6f}" for seconds in self.time_range if seconds is not None).encode())
        return int.from_bytes(state.digest()[:8])


@dataclass(frozen=True)
class Audio:
    """A recording as a file or as a file's bytes, and how to read it."""

    data: Path | bytes
    encoding: str | None = None  # For headerless audio: see `Encoding.parse`.
    channel: int | None = None  # Counted from 1, across all tracks.
    max_hours: float = MAX_HOURS
    start: float = 0.0  # In seconds. Only the audio from `start` to `end` is read.
    end: float | None = None
    error: str | None = None  # Why a listed recording has no readable `data`. `open` raises it.
    decoder_version: int = DECODER_VERSION

    @classmethod
    def from_samples(cls, samples: ArrayLike, sample_rate: int) -> Audio:
        """Wrap a (samples,) or (samples, channels) array without loss. `data` is a WAV file's bytes."""
        return cls(encode_wav(samples, sample_rate))

    @property
    def described_encoding(self) -> str | None:
        return self.encoding or (BY_EXTENSION.get(self.data.suffix.lower()) if isinstance(self.data, Path) else None)

    @property
    def time_range(self) -> tuple[float, float | None] | None:
        """None for the whole recording."""
        return (self.start, self.end) if self.start or self.end is not None else None

    def hash_content(self) -> ContentHash:
        with self.open() as file:
            return ContentHash(hashlib.file_digest(cast(io.BytesIO, file), "sha256"), self.time_range)

    def open(self) -> BinaryIO:
        if self.error:
            raise AudioError(self.error)
        if isinstance(self.data, bytes):
            return io.BytesIO(self.data)
        try:
            return self.data.open("rb")
        except (OSError, ValueError) as error:
            raise AudioError(f"cannot open the file: {getattr(error, 'strerror', error)}") from None


def decode(audio: Audio, warning_log: WarningLog | None = None) -> Iterator[Array]:
    """Yield float32 blocks of (samples, channels) at `RATE`, all with the same channels."""
    blocks = _decode_file(audio, warning_log)
    return cut_time_range(blocks, audio.start, audio.end) if audio.time_range else blocks


def decode_whole(audio: Audio) -> Array:
    return np.concatenate(list(decode(audio)))


def _decode_file(audio: Audio, warning_log: WarningLog | None) -> Iterator[Array]:
    with audio.open() as file:
        yield from FileDecoder(
            file,
            warning_log or WarningLog(),
            encoding=audio.described_encoding,
            channel=audio.channel,
            max_hours=audio.max_hours,
            is_version_1=audio.decoder_version == 1,
        ).decode_blocks()
