"""`Voxsieve`: speakers, searches, watchlists and calls."""

import io
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack, cast

from msgspec.structs import replace

from voxsieve.config import get_collection_name, get_setting, get_store_location
from voxsieve.interfaces.python.archive import ArchiveApi
from voxsieve.interfaces.python.arguments import (
    CallArguments,
    DiarizeArguments,
    EnrollArguments,
    SearchArguments,
    VerifyArguments,
)
from voxsieve.interfaces.python.builders import (
    NamedItem,
    Overrides,
    build_audio_command,
    build_named_commands,
    run_items,
    set_source,
    split_overrides,
)
from voxsieve.interfaces.python.management import ManagementApi
from voxsieve.interfaces.python.profiles import ProfileApi
from voxsieve.interfaces.python.vectors import run_vectors
from voxsieve.schema.archive import Diarize, DiarizeResult, FindResult
from voxsieve.schema.collection import CollectionStatus
from voxsieve.schema.errors import RequestError
from voxsieve.schema.options import AudioOptions, DiarizeOptions, EnrollOptions, QueryOptions
from voxsieve.schema.search import CallResult, Listen, Search, SearchResult, SearchVector
from voxsieve.schema.speakers import (
    Delete,
    Enroll,
    EnrollVector,
    Event,
    ListSources,
    ListSpeakers,
    RecordingSource,
    Speaker,
)
from voxsieve.schema.watchlists import DropWatchlist, ListWatchlists, SetWatchlist, Unwatch, Watch
from voxsieve.service.context import Context
from voxsieve.service.dispatch import LocalService
from voxsieve.service.extraction import convert_warnings
from voxsieve.service.inputs.sources import Source, get_label, is_source, to_audio
from voxsieve.service.protocol import Service
from voxsieve.service.speakers.short_clips import combine_short_clips
from voxsieve.state.collection import Collection
from voxsieve.state.location import open_store
from voxsieve_engine.audio.decode import decode
from voxsieve_engine.audio.streams import decode_chunks, read_chunks
from voxsieve_engine.audio.warnings import WarningLog
from voxsieve_engine.common.progress import Progress, ignore_progress
from voxsieve_engine.formats.vectors import Vectors
from voxsieve_engine.models.catalog import open_model


class Voxsieve(ManagementApi, ProfileApi):
    """A collection in a directory, in Redis or, with `kafka` or `url`, behind a server. Threads may share one.

    Unusable audio gives a result that says so. A bad option or an unusable store raises `VoxsieveError`.
    """

    def __init__(
        self,
        store: str | Path | Service | None = None,
        *,
        collection: str | None = None,
        model: str | Path | None = None,
        jobs: int = 1,
        check_lookalikes: bool = True,
        kafka: str | None = None,
        url: str | None = None,
        key: str | None = None,
        timeout: float = 60,
    ) -> None:
        self.jobs, self._fingerprint = jobs, None
        if isinstance(store, Service):
            self.service = store
        elif url:
            self.service = _connect_to_url(
                url, key, collection, timeout, has_other_source=bool(store or model or kafka)
            )
        elif key:
            raise RequestError("`key` needs `url`")
        elif kafka:
            self.service = _connect_to_kafka(kafka, collection, timeout, store, model)
        else:
            requested_model = open_model(name) if (name := model or get_setting("MODEL")) else None
            self._fingerprint = requested_model.fingerprint if requested_model else None
            opener = partial(open_store, get_store_location(store), get_collection_name(collection))
            self.service = LocalService(context := Context(opener, requested_model, jobs, check_lookalikes))
            context.collection.refresh()  # A bad store or model fails here, and not at the first call.
        self.archive = ArchiveApi(self.service)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.service.close()

    @property
    def collection(self) -> Collection:
        """The state layer of a collection that is open in this process, for tests and benchmarks."""
        return cast(LocalService, self.service).context.collection

    def enroll(self, speaker: str, source: Source, **options: Unpack[EnrollArguments]) -> Event:
        """Add a recording to a speaker, who is created if new. Enrolling the same file again changes nothing."""
        (event,) = self.enroll_many([(speaker, source)], **options)
        return event

    def enroll_many(self, recordings: Iterable[NamedItem], **options: Unpack[EnrollArguments]) -> Iterator[Event]:
        """Enrol (speaker, source) pairs as the result is iterated. Each event comes once its recording is stored.

        A third item is a dict of options for that recording alone.
        """
        parsed, pairs = EnrollOptions.parse(options), list(recordings)
        items = build_named_commands(Enroll, parsed, pairs)
        events = combine_short_clips(self.service, items, run_items(self.service, items))
        return map(set_source, events, (get_label(pair[1]) for pair in pairs), strict=True)

    def enroll_vectors(self, vectors: Vectors, **options: Unpack[EnrollArguments]) -> Iterator[Event]:
        """Enrol embeddings that were made elsewhere, as the result is iterated."""
        return run_vectors(self.service, EnrollVector, EnrollOptions.parse(options), vectors, self._fingerprint)

    def search(self, source: Source, **options: Unpack[SearchArguments]) -> SearchResult:
        (result,) = self.search_many([source], **options)
        return result

    def search_many(
        self, sources: Source | Iterable[Source | tuple[Source, Overrides]], **options: Unpack[SearchArguments]
    ) -> Iterator[SearchResult]:
        """Search as the result is iterated. An item may be a pair of a source and a dict of options for it alone."""
        parsed = QueryOptions.parse(options)
        pairs = [split_overrides(item) for item in ([sources] if is_source(sources) else sources)]
        items = [build_audio_command(Search, parsed, *pair) for pair in pairs]
        return map(set_source, run_items(self.service, items), (get_label(source) for source, _ in pairs), strict=True)

    def search_vectors(self, vectors: Vectors, **options: Unpack[SearchArguments]) -> Iterator[SearchResult]:
        return run_vectors(self.service, SearchVector, QueryOptions.parse(options), vectors, self._fingerprint)

    def verify(self, speaker: str, source: Source, **options: Unpack[VerifyArguments]) -> SearchResult:
        """Check the voice against the claimed `speaker` alone."""
        return self.search(source, speaker=speaker or "", **options)

    def diarize(self, source: Source, **options: Unpack[DiarizeArguments]) -> DiarizeResult:
        """Who speaks when, with the names of enrolled speakers. It needs no collection, and stores nothing."""
        (result,) = self.diarize_many([source], **options)
        return result

    def diarize_many(
        self, sources: Iterable[Source], *, progress: Progress = ignore_progress, **options: Unpack[DiarizeArguments]
    ) -> Iterator[DiarizeResult]:
        parsed, listed = DiarizeOptions.parse(options), [sources] if is_source(sources) else list(sources)
        items = [build_audio_command(Diarize, parsed, source) for source in listed]
        return map(set_source, run_items(self.service, items, progress), map(get_label, listed), strict=True)

    def listen(
        self, source: Source | Iterable[bytes], *, name: str | None = None, **options: Unpack[CallArguments]
    ) -> Iterator[CallResult]:
        """Follow a recording, or chunks as they arrive. Yield provisional results, alerts, and a final one."""
        # On Kafka, the name also separates concurrent calls.
        default_name = "call" if isinstance(self.service, LocalService) else uuid.uuid4().hex
        command, warning_log, audio = Listen.parse(options, call=name or default_name), WarningLog(), None
        if isinstance(source, io.BufferedIOBase):
            source = read_chunks(cast(Any, source))
        if is_source(source):
            samples = decode(
                audio := to_audio(source, AudioOptions(encoding=command.encoding, sample_rate=command.sample_rate)),
                warning_log,
            )
        else:
            samples = decode_chunks(source, command.encoding, warning_log)
        for result in self.service.open_stream(command, samples, audio):
            if result.stage == "final":
                result.notices = convert_warnings(warning_log.get_warnings()) or None
            yield result

    def delete(self, speaker: str, *, appearances: bool = False) -> Event:
        """Erase a speaker, from the store's files too. `appearances` also erases their matches in the archive."""
        return self.service.run_command(Delete.parse({"speaker": speaker, "appearances": appearances}))

    def list_sources(self, speaker: str) -> Sequence[RecordingSource]:
        """Where a speaker's recordings came from. A recording without provenance has no item."""
        return self.service.run_command(ListSources.parse({"speaker": speaker})).sources

    def set_watchlist(self, name: str, false_alarm: float | None = None) -> None:
        """Create a watchlist, or change its false-alarm rate."""
        self.service.run_command(SetWatchlist.parse({"watchlist": name, "false_alarm": false_alarm}))

    def drop_watchlist(self, name: str) -> CollectionStatus:
        return self.service.run_command(DropWatchlist.parse({"watchlist": name}))

    def watchlist_sizes(self) -> dict[str, int]:
        watchlists = self.service.run_command(ListWatchlists()).watchlists
        return {item.watchlist: item.speakers for item in watchlists}

    def watch(self, watchlist: str, speaker: str) -> tuple[Event, FindResult | None]:
        """Put a speaker on a watchlist, and find where they have appeared before."""
        event = self.service.run_command(Watch.parse({"speaker": speaker, "watchlist": watchlist}))
        return event, None if event.code else replace(self.archive.find(speaker=speaker), watchlist=event.watchlist)

    def unwatch(self, watchlist: str, speaker: str) -> Event:
        return self.service.run_command(Unwatch.parse({"speaker": speaker, "watchlist": watchlist}))

    # Last, since in a class body the name hides the built-in from the annotations that follow it.
    def list(self, watchlist: str | None = None) -> Sequence[Speaker]:
        return self.service.run_command(ListSpeakers.parse({"watchlist": watchlist})).speakers


def _connect_to_kafka(
    servers: str, collection: str | None, timeout: float, store: str | Path | None, model: str | Path | None
) -> Service:
    # Users with no server should not wait for Kafka's client to load.
    from voxsieve.interfaces.kafka.client.remote import KafkaService
    from voxsieve.interfaces.kafka.client.session import Session

    if store or model:
        raise RequestError("`store` and `model` cannot apply through Kafka, where the workers use their own")
    return KafkaService.connect(Session.from_settings(servers, collection, timeout))


def _connect_to_url(
    url: str, key: str | None, collection: str | None, timeout: float, *, has_other_source: bool
) -> Service:
    from voxsieve.interfaces.http.client.service import HttpService

    if has_other_source:
        raise RequestError("`store`, `model` and `kafka` cannot apply through a URL, where the server uses its own")
    return HttpService(url, key, collection or get_setting("COLLECTION"), timeout)
