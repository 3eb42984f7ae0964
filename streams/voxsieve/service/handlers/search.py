"""Searching the speakers with audio or with vectors."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from voxsieve.schema.errors import RequestError
from voxsieve.schema.options import QueryOptions, SearchOptions
from voxsieve.schema.search import Search, SearchResult, SearchVector
from voxsieve.schema.speakers import RecordingSource
from voxsieve.service.context import Context
from voxsieve.service.inputs.object_storage import S3_SCHEME, ObjectLocation
from voxsieve.service.inputs.vectors import BATCH_VECTORS, convert_vectors
from voxsieve.service.registry import handles_batch
from voxsieve.service.requests import Request
from voxsieve.state.provenance import Provenance
from voxsieve_engine.extraction.batch import Extraction


@handles_batch(Search)
def search_recordings(context: Context, requests: Sequence[Request[Search]]) -> Iterator[list[SearchResult]]:
    for options, commands in _group_by_options(context, requests):
        audios = [command.audio for command in commands]
        pending = iter(commands)
        for batch in context.extractor.iter_batches(
            audios,
            kernel=context.searcher.needs_kernel(options),
            use="never" if options.one_voice else "if_mixed",
            hashes=any(command.path for command in commands),  # Only `_describe_file` needs them.
        ):
            batch_commands = list(itertools.islice(pending, len(batch)))
            results = _add_metadata(_search_batch(context, batch, options), batch_commands)
            for result, command, extraction in zip(results, batch_commands, batch, strict=True):
                if result.outcome in ("match", "possible"):
                    result.file = _describe_file(command, extraction)
            yield results


@handles_batch(SearchVector)
def search_vectors(context: Context, requests: Sequence[Request[SearchVector]]) -> Iterator[list[SearchResult]]:
    for options, commands in _group_by_options(context, requests):
        if context.searcher.needs_kernel(options):
            raise RequestError("the utterance kernel's indexes need audio; choose another index")
        for batch in itertools.batched(commands, BATCH_VECTORS, strict=False):
            yield _add_metadata(_search_batch(context, convert_vectors(context.collection, batch), options), batch)


def _group_by_options[C: (Search, SearchVector)](
    context: Context, requests: Sequence[Request[C]]
) -> Iterator[tuple[SearchOptions, list[C]]]:
    context.collection.require_exists()
    commands = (request.command for request in requests)
    for options, group in itertools.groupby(commands, SearchOptions.to_search_options):
        context.searcher.validate_options(options)
        yield options, list(group)


def _describe_file(command: Search, extraction: Extraction) -> RecordingSource | None:
    """None unless the audio was read from the command's `path`."""
    audio = command.audio
    if not (command.path and isinstance(audio.data, Path)):
        return None
    uri = ObjectLocation.parse(command.path).uri if command.path.startswith(S3_SCHEME) else None
    provenance = Provenance.from_audio(audio, 0, extraction.sha256, uri)
    return msgspec.convert(provenance, RecordingSource, from_attributes=True)


def _add_metadata(results: list[SearchResult], commands: Iterable[QueryOptions]) -> list[SearchResult]:
    for result, command in zip(results, commands, strict=True):
        result.metadata = command.metadata or None
    return results


def _search_batch(context: Context, extractions: list[Extraction], options: SearchOptions) -> list[SearchResult]:
    with context.observer.time_stage("search"):
        return context.searcher.search_extractions(extractions, options)
