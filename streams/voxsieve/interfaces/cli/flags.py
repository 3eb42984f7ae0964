"""Flags that several commands share."""

import gc
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from voxsieve.schema.errors import RequestError
from voxsieve.schema.names import IndexName

if TYPE_CHECKING:
    from voxsieve.service.inputs.sources import Source
    from voxsieve_engine.formats.manifest import ManifestRow

_CONNECTION, _AUDIO = "Connection", "Audio"

Store = Annotated[
    str | None,
    Option(
        help="A directory, or a redis://, rediss:// or redis+sentinel:// URL. Or set VOXSIEVE_STORE.",
        rich_help_panel=_CONNECTION,
    ),
]
Collection = Annotated[
    str | None, Option(help="Which gallery in the store. Or set VOXSIEVE_COLLECTION.", rich_help_panel=_CONNECTION)
]
Collections = Annotated[
    list[str] | None,
    Option(help="May be repeated. Or list them in VOXSIEVE_COLLECTION, with commas.", rich_help_panel=_CONNECTION),
]
Model = Annotated[
    str | None,
    Option(
        help="A model file, an ONNX file, a short name or a Hugging Face repository. Or set VOXSIEVE_MODEL.",
        rich_help_panel=_CONNECTION,
    ),
]
Kafka = Annotated[
    str | None,
    Option(help="The service's Kafka bootstrap servers. Or set VOXSIEVE_KAFKA.", rich_help_panel=_CONNECTION),
]
Url = Annotated[
    str | None,
    Option(
        help="A web server's address, with its key in VOXSIEVE_KEY. Or set VOXSIEVE_URL.", rich_help_panel=_CONNECTION
    ),
]
Timeout = Annotated[float, Option(min=0.01, help="Seconds to wait for the service.", rich_help_panel=_CONNECTION)]
Encoding = Annotated[
    str | None,
    Option(help="For headerless audio: CODEC/RATE/CHANNELS, such as mulaw or s16le/16000.", rich_help_panel=_AUDIO),
]
Channel = Annotated[int | None, Option(min=1, help="Use this channel alone, counted from 1.", rich_help_panel=_AUDIO)]
Start = Annotated[float | None, Option(min=0, help="Use the audio from this second on.", rich_help_panel=_AUDIO)]
End = Annotated[float | None, Option(min=0, help="Use the audio up to this second.", rich_help_panel=_AUDIO)]
Voice = Annotated[int | None, Option(min=1, help="Use this voice, as `diarize` numbers them.", rich_help_panel=_AUDIO)]
Exclude = Annotated[
    str | None, Option(help="A watchlist of agents and prompts, whose voices are left out.", rich_help_panel=_AUDIO)
]
OneVoice = Annotated[
    bool, Option("--one-voice", help="Each channel is one voice: skip the check.", rich_help_panel=_AUDIO)
]
SourceUri = Annotated[
    str | None,
    Option(help="The path or URI where the recording is kept.", show_default="the file read", rich_help_panel=_AUDIO),
]
Jobs = Annotated[int | None, Option(min=1, help="Processes that analyse audio.", show_default="one per core")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Index = Annotated[IndexName | None, Option(help="How to search.", show_default="the collection's")]
FalseAlarm = Annotated[
    float | None, Option(help="The share of strangers' searches that may say match.", show_default="0.01")
]
Metadata = Annotated[list[str] | None, Option("--meta", help="NAME=VALUE. May be repeated.")]
MetadataColumns = Annotated[
    str | None, Option("--meta-columns", help="A manifest's columns to keep as metadata, separated by commas.")
]
DateOrder = Annotated[Literal["dmy", "mdy"] | None, Option(help="How to read a manifest's dates such as 01/02/2030.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]
Files = Annotated[list[str], Argument(metavar="FILE...", help="Recordings, or - for standard input.")]
Manifest = Annotated[Path, Argument(help="A table with the columns path and speaker, or a Kaldi data directory.")]

# For commands that take minutes on a large collection.
LONG_TIMEOUT_SECONDS = 3600
_DEFERRED_COLLECTION_OBJECTS = 20_000_000

# `main` closes these when the command ends.
resources = ExitStack()


def defer_garbage_collection() -> None:
    """For a command that builds millions of objects without cycles. Collections take up to a third of its time."""
    resources.callback(gc.set_threshold, *gc.get_threshold())
    gc.set_threshold(_DEFERRED_COLLECTION_OBJECTS)


def count_cores() -> int:
    return os.process_cpu_count() or 1


def read_source(file: str) -> Source:
    return sys.stdin.buffer.read() if file == "-" else file


def parse_metadata(items: list[str] | None) -> dict[str, str]:
    if invalid := [item for item in items or [] if "=" not in item]:
        raise RequestError(f"--meta takes NAME=VALUE, not {invalid[0]!r}")
    return dict(item.split("=", 1) for item in items or [])


def split_names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def list_inputs(manifest: Path | None, rows: Iterable[ManifestRow], model: str | None) -> list[Path]:
    """The files that a command reads, which its output must not replace."""
    from voxsieve_engine.formats.manifest import list_audio_paths

    return [*(Path(name).expanduser() for name in (manifest, model) if name), *list_audio_paths(rows)]
