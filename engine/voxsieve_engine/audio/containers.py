"""Opens untrusted bytes with FFmpeg, which must not open any other file or URL."""

import io
import itertools
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Protocol

import av
from av.container import InputContainer

from voxsieve_engine.audio.part import Part
from voxsieve_engine.common.errors import AudioError

# These open other files or URLs. No protocol is allowed either, which also covers any such demuxer added later.
_REFERENCING_DEMUXERS = {"avisynth", "concat", "dash", "hls", "imf", "mlv", "sdp", "vapoursynth", "vobsub"}
# Probing an image decodes it, and `sbg` synthesises tones from a script.
_NON_AUDIO_DEMUXERS = {"apng", "gif", "ico", "image2pipe", "jpeg_mpf", "jpegxl_anim", "sbg", "tty", "webp_anim"}
# These have no signature, and their probes match headerless PCM: A-law silence is valid GSM.
_HEADERLESS_DEMUXERS = {"adp", "amrnb", "amrwb", "cdg", "g723_1", "g729", "gsm"}
# These have only sync words, so a short file has a low probe score.
_SYNC_WORD_DEMUXERS = {"aac", "ac3", "eac3", "flac", "mp3", "mpeg", "mpegts"}
# FFmpeg's AVPROBE_SCORE_RETRY, and the score of DV, the lowest for a full signature.
_GUESS_SCORE, _SIGNATURE_SCORE = 25, 75
# A track of an MPEG stream can first appear anywhere in the file. `nobuffer` keeps no packets while probing for it.
_UNLIMITED_PROBE = {"probesize": str(2**40), "analyzeduration": str(2**50), "fflags": "+nobuffer"}
_FULL_PROBE_OPTIONS = {"mpeg": _UNLIMITED_PROBE, "mpegts": _UNLIMITED_PROBE | {"scan_all_pmts": "1"}}
_LIVE_OPTIONS = {"probesize": "2048", "analyzeduration": "1", "max_probe_packets": "1", "ignore_length": "1"}
_SIGNATURES = (
    *(b"RIFF", b"RIFX", b"RF64", b"fLaC", b"OggS", b"FORM", b"NIST_1A", b"#!AMR", b"nut/multi"),
    b"\x1aE\xdf\xa3",  # Matroska
    b"\x06\x0e\x2b\x34\x02\x05",  # MXF
    b"\xb7\xd8\x00\x20\x37\x49",  # WTV
)
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff\xe0", b"\xff\xd8\xff\xe1", b"\xff\xd8\xff\xdb", b"GIF8", b"II*\0")
# Probing takes time in proportion to size. MP3 is identified by 7 frames, and a signature by far fewer bytes.
_SIGNATURE_SNIFF_BYTES, _SYNC_WORD_SNIFF_BYTES = 1 << 10, 1 << 15
# MPEG audio (except layer I, which is mu-law silence) and ADTS; AC-3; a transport stream; a program stream.
_SYNC_WORD = re.compile(rb"\xff[\xe2-\xfd]|\x0b\x77|\x47|\0\0\x01\xba")
_SNIFF_PACKET_COUNT = 4
_UNKNOWN_FORMAT = "this is not a known audio format; for headerless PCM, G.711, G.722 or GSM, state its encoding"


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def open_part(part: Part) -> InputContainer:
    try:
        container = _open_container(_PartReader(part), None, {})
        if (options := _FULL_PROBE_OPTIONS.get(container.format.name)) and container.probe_score > 1:
            with container:
                return _open_container(_PartReader(part), container.format.name, options)
    except av.FFmpegError:
        raise AudioError(_explain_header(part.read_bytes(0, 1024)) or _explain_open_failure(part)) from None
    if container.probe_score <= _GUESS_SCORE and container.format.name not in _SYNC_WORD_DEMUXERS:
        container.close()
        raise AudioError(_explain_header(part.read_bytes(0, 1024)) or _UNKNOWN_FORMAT)
    return container


def open_pipe(pipe: Readable, header: bytes) -> InputContainer:
    """Read as little as possible before the first packet. `header` is the start of `pipe`."""
    if header.startswith(b"RIFX"):
        raise AudioError("big-endian WAV (RIFX) cannot be read from a stream; give it as a file")
    try:
        # Only WAV has `ignore_length`, and the format is not known until the stream is open.
        with warnings.catch_warnings(action="ignore", category=av.error.UnusedOptionWarning):
            return _open_container(pipe, None, _LIVE_OPTIONS, buffer_size=4096)
    except av.FFmpegError:
        raise AudioError(_explain_header(header) or _UNKNOWN_FORMAT) from None


def has_container(part: Part) -> bool:
    """False for headerless audio."""
    header = part.read_bytes(0, 12)
    if _has_signature(header) or header.startswith((b"ID3\2\0", b"ID3\3\0", b"ID3\4\0")):
        return True
    sniff_bytes = _SYNC_WORD_SNIFF_BYTES if _SYNC_WORD.match(header) else _SIGNATURE_SNIFF_BYTES
    try:
        with _open_container(_PartReader(replace(part, end=min(part.end, sniff_bytes))), None, {}) as container:
            if container.probe_score >= _SIGNATURE_SCORE:
                return True
            if container.format.name not in _SYNC_WORD_DEMUXERS or container.probe_score <= _GUESS_SCORE:
                return False
            # Periodic PCM can imitate sync words, but not whole frames.
            frames = list(itertools.islice(container.decode(audio=0), _SNIFF_PACKET_COUNT))
            return len(frames) == _SNIFF_PACKET_COUNT
    except av.FFmpegError, IndexError:
        return False


def explain_failure(part: Part, container: InputContainer) -> str | None:
    """The cause of `container` having no decodable audio, if it is more specific than that."""
    is_guess = 0 < container.probe_score <= _GUESS_SCORE
    return _explain_header(part.read_bytes(0, 1024)) or (_UNKNOWN_FORMAT if is_guess else None)


def _open_container(
    file: Readable, demuxer: str | None, options: Mapping[str, str], buffer_size: int = 1 << 15
) -> InputContainer:
    guard = {"format_whitelist": demuxer or _list_allowed_demuxers(), "protocol_whitelist": "none"}
    return av.open(file, "r", demuxer, container_options={**options, **guard}, buffer_size=buffer_size)


@cache
def _list_allowed_demuxers() -> str:
    excluded = _REFERENCING_DEMUXERS | _NON_AUDIO_DEMUXERS | _HEADERLESS_DEMUXERS
    # FFmpeg never selects a device or a network demuxer for a byte stream.
    return ",".join(sorted(name for name in av.formats_available if name not in excluded and "_pipe" not in name))


class _PartReader:
    """A file object with no name, so that a file and its bytes are identified alike: by content."""

    def __init__(self, part: Part) -> None:
        self._part, self._offset = part, 0

    def read(self, size: int) -> bytes:
        data = self._part.read_bytes(self._offset, size)
        self._offset += len(data)
        return data

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int) -> int:
        offset += {io.SEEK_CUR: self._offset, io.SEEK_END: self._part.end - self._part.start}.get(whence, 0)
        if not 0 <= offset < 2**62:
            return -1  # A damaged header points outside the file. FFmpeg expects an error code, not an exception.
        self._offset = offset
        return offset


def _has_signature(header: bytes) -> bool:
    return header.startswith(_SIGNATURES) or header[4:8] == b"ftyp"


def _explain_header(header: bytes) -> str | None:
    if header.startswith(b"NIST_1A") and b"shorten" in header:
        return "this SPHERE file is compressed with shorten; convert it with `sph2pipe -f wav IN.sph OUT.wav`"
    if header.startswith(_IMAGE_SIGNATURES) or header[8:12] == b"WEBP":
        return "this is an image, and not audio"
    text = header.decode(errors="replace").removeprefix("\ufeff")[:64]
    if text and "\ufffd" not in text and "".join(text.split()).isprintable() and not _has_signature(header):
        return "this is text, such as a web page or a playlist, and not audio"
    return None


def _explain_open_failure(part: Part) -> str:
    if _has_signature(part.read_bytes(0, 12)):
        return "the audio file's header is cut short or damaged"
    return _UNKNOWN_FORMAT
