"""Kaldi's text tables, such as `utt2spk` and `.scp` files: a key and a value on each line."""

from pathlib import Path

from voxsieve_engine.common.errors import ManifestError
from voxsieve_engine.common.text import normalize_text
from voxsieve_engine.formats.text_files import read_text_file


def read_table(path: Path) -> dict[str, str]:
    table: dict[str, str] = {}
    for line_number, line in enumerate(read_text_file(path).split("\n"), 1):
        match line.strip().split(maxsplit=1):
            case [key]:
                raise ManifestError(f"{path}: line {line_number} has the key {key!r} and no value")
            case [key, value] if table.setdefault(key, value) != value:
                raise ManifestError(f"{path}: line {line_number} gives the key {key!r} a second value")
    return table


def read_speakers(utt2spk: Path, utterance_ids: list[str]) -> list[str]:
    table, speakers = read_table(utt2spk), []
    for utterance_id in utterance_ids:
        if (speaker := table.get(utterance_id)) is None:
            raise ManifestError(f"{utt2spk}: no line gives the speaker of {utterance_id!r}")
        if len(speaker.split()) > 1:
            raise ManifestError(f"{utt2spk}: the line of {utterance_id!r} has more than two fields, as spk2utt has")
        speakers.append(normalize_text(speaker))
    return speakers


def is_command(location: str) -> bool:
    """Whether Kaldi would run this value of an `.scp` file in a shell."""
    return location.endswith("|") or location.startswith("|")


def resolve_location(location: str, scp_path: Path) -> Path:
    """Relative to the working directory, as in Kaldi, or else to the `.scp` file's."""
    path = Path(location)
    return path if path.exists() else scp_path.parent / path
