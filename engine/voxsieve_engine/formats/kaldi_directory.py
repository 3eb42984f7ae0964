"""Kaldi data directories: `wav.scp`, and optionally `utt2spk` and `segments`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.audio.time_range import check_time_range
from voxsieve_engine.common.errors import AudioError, ManifestError
from voxsieve_engine.formats.kaldi_tables import is_command, read_speakers, read_table, resolve_location

_END_OF_RECORDING = -1


@dataclass(frozen=True)
class Utterance:
    id: str
    audio: Audio
    recording_id: str = ""  # Set for a segment.
    speaker: str = ""


def find_data_directory(path: Path) -> Path | None:
    """`path` may name the directory or its `wav.scp`."""
    if path.name == "wav.scp":
        return path.parent
    return path if (path / "wav.scp").exists() else None


def read_data_directory(directory: Path, *, require_speakers: bool) -> list[Utterance]:
    wav_scp, segments, utt2spk = (directory / name for name in ("wav.scp", "segments", "utt2spk"))
    recordings = {key: _parse_location(location, wav_scp) for key, location in read_table(wav_scp).items()}
    # A dangling symlink is an error: without its segments, a conversation would be read as one speaker.
    if segments.exists(follow_symlinks=False):
        utterances = [_parse_segment(key, value, recordings, segments) for key, value in read_table(segments).items()]
    else:
        utterances = [Utterance(key, audio) for key, audio in recordings.items()]
    if not (require_speakers or utt2spk.exists(follow_symlinks=False)):
        return utterances
    speakers = read_speakers(utt2spk, [utterance.id for utterance in utterances])
    return [replace(utterance, speaker=speaker) for utterance, speaker in zip(utterances, speakers, strict=True)]


def _parse_location(location: str, wav_scp: Path) -> Audio:
    if is_command(location):
        return Audio(
            b"", error="wav.scp gives a command, which is never run; list the audio file's path, in any format"
        )
    path = resolve_location(location, wav_scp)
    if re.search(r":\d+$", location) and not path.exists():
        return Audio(b"", error="wav.scp gives an offset in an archive; extract it with wav-copy, and list its path")
    return Audio(path)


def _parse_segment(utterance_id: str, value: str, recordings: dict[str, Audio], segments: Path) -> Utterance:
    """`value` is RECORDING START END, and optionally a channel counted from 0."""
    try:
        recording_id, start_text, end_text, *channel_text = value.split(maxsplit=3)
        start, end = float(start_text), None if float(end_text) == _END_OF_RECORDING else float(end_text)
        channel = int(channel_text[0]) + 1 if channel_text else None
        check_time_range(start, end)
    except ValueError:
        raise ManifestError(f"{segments}: {utterance_id!r} has {value!r}, not RECORDING START END [CHANNEL]") from None
    except AudioError as error:
        raise ManifestError(f"{segments}: {utterance_id!r}: {error}") from None
    audio = recordings.get(recording_id) or Audio(b"", error=f"wav.scp does not list the recording {recording_id!r}")
    return Utterance(utterance_id, replace(audio, start=start, end=end, channel=channel), recording_id)
