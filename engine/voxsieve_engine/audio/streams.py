"""Audio that is still arriving: from a pipe, or from a file that is being written."""

import io
import itertools
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO, cast

from voxsieve_engine.audio.channels import join_tracks
from voxsieve_engine.audio.chunks import decode_headerless
from voxsieve_engine.audio.containers import has_container, open_pipe
from voxsieve_engine.audio.encoding import Encoding, check_channel_count
from voxsieve_engine.audio.part import Part
from voxsieve_engine.audio.reader import ContainerReader
from voxsieve_engine.audio.warnings import WarningLog
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import AudioError

_CHUNK_BYTES = 1 << 14
_POLL_SECONDS = 0.1
_IDLE_TIMEOUT_SECONDS = 10
_MAX_BLOCK_VALUES = 1 << 17


def read_chunks(file: BinaryIO, *, follow: bool = False) -> Iterator[bytes]:
    """Yield bytes as soon as they arrive. With `follow`, stop only once the file has stopped growing."""
    last_read_time = time.monotonic()
    while (chunk := cast(io.BufferedReader, file).read1(_CHUNK_BYTES)) or (
        follow and time.monotonic() - last_read_time < _IDLE_TIMEOUT_SECONDS
    ):
        if chunk:
            yield chunk
            last_read_time = time.monotonic()
        else:
            time.sleep(_POLL_SECONDS)


def decode_chunks(
    chunks: Iterable[bytes], encoding: str | None, warning_log: WarningLog | None = None
) -> Iterator[Array]:
    """Decode the chunks of a container, such as a WAV or an Ogg stream, or else headerless chunks in `encoding`."""
    parsed = None if encoding is None else Encoding.parse(encoding)
    remaining = filter(None, chunks)
    header = bytes(next(remaining, b""))
    all_chunks = itertools.chain([header], remaining)
    if parsed and not has_container(Part(io.BytesIO(header), 0, len(header))):
        yield from decode_headerless(all_chunks, parsed)
    else:
        yield from _decode_pipe(_Pipe(all_chunks), header, warning_log or WarningLog())


def _decode_pipe(pipe: _Pipe, header: bytes, warning_log: WarningLog) -> Iterator[Array]:
    """Yield each frame as soon as it is complete."""
    with open_pipe(pipe, header) as container:
        reader = ContainerReader(container, None, warning_log)
        if problem := reader.find_codec_problem():
            raise AudioError(problem)
        streams = container.streams.audio
        tracks = reader.read_tracks(range(len(streams)), block_values=1)
        # A header may leave the channel count to the first frame, and a track with no frame yet is taken for stereo.
        first_blocks = [list(itertools.islice(track, 1)) for track in tracks]
        if not any(first_blocks):
            raise AudioError(reader.find_packet_problem() or "the file has a header but no samples")
        widths = [(stream.codec_context.channels or 2) if stream.codec_context else 0 for stream in streams]
        check_channel_count(sum(widths))
        yield from join_tracks(list(map(itertools.chain, first_blocks, tracks, strict=True)), widths, _MAX_BLOCK_VALUES)
        if problem := reader.find_packet_problem():
            raise AudioError(problem)


class _Pipe:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._buffer = chunks, b""

    def read(self, size: int) -> bytes:
        self._buffer = self._buffer or next(self._chunks, b"")
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        return data
