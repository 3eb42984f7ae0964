"""Builds the commands that carry audio, for `Voxsieve` and `Client` alike.

Where one item of a batch is invalid, its rejection replaces its command, so that the other items still run.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from msgspec.structs import asdict, replace

from voxsieve.schema.archive import Diarize, Find, Ingest
from voxsieve.schema.base import Command, Result
from voxsieve.schema.errors import RequestError
from voxsieve.schema.names import validate_name_or_none
from voxsieve.schema.options import AudioOptions, FindOptions, StorageOptions
from voxsieve.schema.search import Search, SearchResult
from voxsieve.schema.speakers import Enroll
from voxsieve.service.inputs.sources import Source, to_audio
from voxsieve.service.protocol import Service
from voxsieve_engine.common.errors import AudioError
from voxsieve_engine.common.progress import Progress, ignore_progress

type Overrides = Mapping[str, Any]
# A speaker's or a recording's name, its audio and, optionally, its own options.
type NamedItem = tuple[str, Source] | tuple[str, Source, Overrides]


def build_audio_command[C: (Enroll, Search, Ingest, Find, Diarize)](
    command_type: type[C], options: AudioOptions, source: Source, overrides: Overrides | None = None, **key: str
) -> C | Result:
    """`overrides` are the options of this item of a batch. Their metadata is added to the batch's."""
    if overrides:
        try:
            options = _override_options(options, overrides)
        except RequestError as error:
            return _build_rejection(command_type, error.code, str(error), key)
    try:
        if (audio := to_audio(source, options)).error:
            raise AudioError(audio.error)
    except AudioError as error:
        return set_metadata(_build_rejection(command_type, error.code, str(error), key), options)
    return build_command(command_type, asdict(options) | {"audio": audio}, key)


def build_named_commands[C: (Enroll, Ingest)](
    command_type: type[C], options: StorageOptions, items: Sequence[NamedItem]
) -> list[C | Result]:
    options.check_recording_count(len(items))
    key_field = command_type.route.key_field or ""
    return [
        build_audio_command(command_type, options, item[1], item[2] if len(item) == 3 else None, **{key_field: item[0]})
        for item in items
    ]


def split_overrides(item: Source | tuple[Source, Overrides]) -> tuple[Source, Overrides | None]:
    has_overrides = isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping)
    return cast(tuple[Source, Overrides | None], item if has_overrides else (item, None))


def build_find_command(sample: Source | None, arguments: Mapping[str, Any]) -> Find | Result:
    options = FindOptions.parse(arguments)
    if (sample is not None) + bool(options.speaker or options.watchlist) + bool(options.voice_id) != 1:
        raise RequestError("give either a sample of the voice, an enrolled speaker, a watchlist or a voice id")
    return Find(**asdict(options)) if sample is None else build_audio_command(Find, options, sample)


def run_items(
    service: Service, items: Sequence[Command[Any] | Result], progress: Progress = ignore_progress
) -> Iterator[Any]:
    """Yield each command's result, and each rejection as it is."""
    results = service.run_batch([item for item in items if not isinstance(item, Result)], progress)
    return (item if isinstance(item, Result) else set_metadata(next(results), item) for item in items)


def set_source[R: Result](result: R, label: str | None) -> R:
    return replace(result, source=label)


def set_metadata[R: Result](result: R, options: object) -> R:
    """For a search that was rejected before a handler could repeat its metadata."""
    if isinstance(result, SearchResult) and (metadata := getattr(options, "metadata", None)):
        result.metadata = metadata
    return result


def _override_options[O: AudioOptions](options: O, overrides: Overrides) -> O:
    given = {name: value for name, value in overrides.items() if value is not None}
    parsed = options.parse(given)
    values = {name: getattr(parsed, name) for name in given}
    if "metadata" in values:
        values["metadata"] = asdict(options)["metadata"] | values["metadata"]
    return type(options)(**asdict(options) | values)


def build_command[C: Command[Any]](command_type: type[C], values: dict[str, Any], key: dict[str, str]) -> C | Result:
    try:
        if not all(isinstance(name, str) for name in key.values()):
            raise RequestError(f"the {command_type.route.key_field} must be a string")
        return command_type(**values, **key)
    except RequestError as error:
        return _build_rejection(command_type, error.code, str(error), key)


def _build_rejection(command_type: type[Command[Any]], code: str, reason: str, key: dict[str, str]) -> Result:
    return command_type.build_rejection(code, reason, validate_name_or_none(str(next(iter(key.values()), ""))))
