"""What a file holds besides samples: its tags, and a hash of its audio that does not change with them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import av
from av.container import InputContainer

from voxsieve_engine.audio.containers import has_container, open_part
from voxsieve_engine.audio.decode import Audio, ContentHash
from voxsieve_engine.audio.packets import Interruption, demux_packets
from voxsieve_engine.audio.part import Part, get_whole_file
from voxsieve_engine.audio.splitting import split_parts
from voxsieve_engine.common.errors import AudioError

_READ_BYTES = 1 << 20
_PROGRESS_INTERVAL_PACKETS = 1 << 16


@dataclass(frozen=True)
class FileInspection:
    packet_hash: ContentHash | None  # Without a time range. None for headerless or unreadable audio.
    tags: dict[str, str]  # By FFmpeg's names, in lower case.


def inspect_file(audio: Audio, on_progress: Callable[[], object] = object) -> FileInspection:
    """Demux without decoding. An unreadable file is left for the decoder to explain."""
    state = hashlib.sha256(b"packets")
    try:
        with audio.open() as file:
            whole = get_whole_file(file)
            if audio.described_encoding and not has_container(whole):
                return FileInspection(None, {})
            for part in split_parts(whole):
                state.update(_hash_bytes(part) if part.encoding else _hash_packets(part, on_progress))
            with open_part(whole) as container:
                return FileInspection(ContentHash(state), _read_tags(container))
    except AudioError, av.FFmpegError:
        return FileInspection(None, {})


def _hash_bytes(part: Part) -> bytes:
    state = hashlib.sha256(repr(part.encoding).encode())
    for offset in range(0, part.end - part.start, _READ_BYTES):
        state.update(part.read_bytes(offset, _READ_BYTES))
    return state.digest()


def _hash_packets(part: Part, on_progress: Callable[[], object]) -> bytes:
    """Each track has its own hash, since a tagger may interleave them differently."""
    with open_part(part) as container:
        streams = [stream for stream in container.streams.audio if stream.codec_context]
        formats = [(s.codec_context.name, s.codec_context.sample_rate, s.codec_context.channels) for s in streams]
        states = defaultdict[int, "hashlib._Hash"](hashlib.sha256)
        for index, packet in enumerate(demux_packets(container, [stream.index for stream in streams]), 1):
            if isinstance(packet, Interruption):
                raise AudioError("the packets do not cover all of the audio")
            if packet.size:
                states[packet.stream_index].update(packet)
            if index % _PROGRESS_INTERVAL_PACKETS == 0:
                on_progress()
    if not states:
        raise AudioError("there are no packets")
    return repr(formats).encode() + b"".join(states[index].digest() for index in sorted(states))


def _read_tags(container: InputContainer) -> dict[str, str]:
    """Ogg keeps the file's tags in its stream. Elsewhere a stream's title names the track."""
    has_stream_tags = container.format.name == "ogg" and container.streams.audio
    tags = container.metadata | (container.streams.audio[0].metadata if has_stream_tags else {})
    return {name.lower(): value for name, value in tags.items()}
