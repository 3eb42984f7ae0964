"""The state that handlers share in one process. Each part is built on first use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from voxsieve.schema.base import Command
from voxsieve.schema.errors import StoreUnavailableError
from voxsieve.schema.names import IndexName
from voxsieve.service.archive_writer import ArchiveWriter
from voxsieve.service.erasure_journal import ErasureJournal
from voxsieve.service.extraction import AudioExtractor, Observer
from voxsieve.service.inputs.audio_roots import AudioRoots
from voxsieve.service.ledger import COMMIT_KEY, Ledger
from voxsieve.service.matching.appearances import ArchiveSearcher
from voxsieve.service.matching.speakers import Searcher
from voxsieve.service.poison import PoisonMessageTracker
from voxsieve.service.voice_ids.assigner import VoiceIdAssigner
from voxsieve.service.voice_ids.clusters import ClusterReader
from voxsieve.state.alias_index import AliasIndex
from voxsieve.state.archive import Archive
from voxsieve.state.archive_indexes import ArchiveIndexes, ArchiveSource
from voxsieve.state.collection import Collection
from voxsieve.state.listing import NameListing
from voxsieve.state.name_index import NameIndex, RecordingNameIndex
from voxsieve.state.profiles import decode_profile, decode_recording
from voxsieve.state.replicas import CandidateSource, Replicas
from voxsieve.state.review.store import ReviewStore
from voxsieve.state.stores.base import ALL_BUCKETS, RECORDINGS, SPEAKERS, Shard, Store
from voxsieve_engine.models.model import Model


@dataclass(frozen=True)
class WorkerEnvironment:
    """What differs in a worker, whose commands come from Kafka and whose maintenance runs in the background."""

    observer: Observer
    poison_tracker: PoisonMessageTracker
    request_scrub: Callable[[], None]
    scrub_delay: timedelta
    audio_lifetime: timedelta | None  # How long Kafka keeps audio.
    shard: Shard = ALL_BUCKETS
    remote_candidates: CandidateSource | None = None  # Set if other processes hold the speakers' index.
    remote_archive: ArchiveSource | None = None  # Set if they hold the archive's.


@dataclass
class Context:
    open_store: Callable[[], Store]
    requested_model: Model | None = None
    jobs: int = 1
    check_lookalikes: bool = True
    worker: WorkerEnvironment | None = None
    # Set if commands come from a network. Their paths and source URIs are then read only under these roots.
    audio_roots: AudioRoots | None = None
    has_workers: bool = False  # They erase expired speakers and publish that, so this process leaves it to them.
    enrollments_until_staleness_check: int = field(default=0, init=False)
    next_retention_time: float = field(default=0.0, init=False)  # On the monotonic clock.

    @cached_property
    def collection(self) -> Collection:
        return self.open_collection()

    def open_collection(self) -> Collection:
        # `serve` has checked the model. A worker that it restarts after a migration must follow the collection.
        return Collection(self.open_store(), self.requested_model, accept_previous_model=self.worker is not None)

    @cached_property
    def observer(self) -> Observer:
        return self.worker.observer if self.worker else Observer()

    @cached_property
    def extractor(self) -> AudioExtractor:
        tracker = self.worker.poison_tracker if self.worker else None
        return AudioExtractor(self.collection, self.jobs, self.observer, tracker)

    @cached_property
    def replicas(self) -> Replicas:
        return Replicas(self.collection, self.worker.shard if self.worker else ALL_BUCKETS)

    @cached_property
    def archive_indexes(self) -> ArchiveIndexes:
        return ArchiveIndexes(self.collection, self.worker.shard if self.worker else ALL_BUCKETS)

    @cached_property
    def name_index(self) -> NameIndex:
        return NameIndex(self.collection)

    @cached_property
    def speaker_listing(self) -> NameListing:
        return NameListing(self.collection, SPEAKERS, lambda data: decode_profile(data).speaker)

    @cached_property
    def recording_listing(self) -> NameListing:
        def get_name(data: bytes) -> str | None:
            return None if (recording := decode_recording(data)).is_pending else recording.recording

        return NameListing(self.collection, RECORDINGS, get_name)

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.collection, (self.worker and self.worker.remote_candidates) or self.replicas)

    @cached_property
    def archive(self) -> Archive:
        return Archive(self.collection)

    @cached_property
    def alias_index(self) -> AliasIndex:
        return AliasIndex(self.collection, self.archive)

    @cached_property
    def recording_names(self) -> RecordingNameIndex:
        return RecordingNameIndex(self.collection)

    @cached_property
    def voice_ids(self) -> VoiceIdAssigner:
        return VoiceIdAssigner(self.collection, self.archive, self.worker.remote_archive if self.worker else None)

    @cached_property
    def voice_clusters(self) -> ClusterReader:
        return ClusterReader(self.collection, self.archive, self.voice_ids, is_worker=self.worker is not None)

    @cached_property
    def archive_searcher(self) -> ArchiveSearcher:
        source = (self.worker and self.worker.remote_archive) or self.archive_indexes
        return ArchiveSearcher(self.collection, self.archive, source)

    @cached_property
    def archive_writer(self) -> ArchiveWriter:
        return ArchiveWriter(self.archive, self.review, self.erasure_journal)

    @cached_property
    def erasure_journal(self) -> ErasureJournal:
        return ErasureJournal(self.collection.unfenced_store, is_worker=self.worker is not None)

    @cached_property
    def review(self) -> ReviewStore:
        return ReviewStore(self.collection.unfenced_store)

    @cached_property
    def speaker_ledger(self) -> Ledger:
        return Ledger(self.collection.store, ["profile", "vectors", "sources"])

    def locate_commit(self, command: Command[Any]) -> tuple[Ledger, int]:
        """The ledger and the key under which a write command's receipt and watermark are stored."""
        if command.route.queue == "archive":
            return self.archive_writer.recording_ledger, COMMIT_KEY
        if command.route.key_field == "speaker":
            return self.speaker_ledger, self.collection.hash_speaker_name(command.key or "")
        return self.speaker_ledger, COMMIT_KEY

    def check_collection_not_lost(self) -> None:
        """For workers. `serve` creates the collection, so its absence is data loss; searches would return no_match."""
        if not self.collection.exists:
            raise StoreUnavailableError("it has lost the collection, which an ingest worker will rebuild from Kafka")

    def sync_loaded_indexes(self, *names: IndexName) -> None:
        """For a process that may be idle, so that a delete soon reaches its memory. It loads the indexes in `names`."""
        self.replicas.sync_indexes(*names)
        self.archive_indexes.sync()
        for name in self.__dict__.keys() & {"speaker_listing", "recording_listing", "voice_ids", "voice_clusters"}:
            getattr(self, name).sync()

    def request_scrub(self) -> str | None:
        """Remove erased bytes from the store's files: now, or within `scrub_delay` in a worker.

        Return why a scrub that ran now is incomplete.
        """
        if self.worker:
            self.worker.request_scrub()
            return None
        return self.erasure_journal.scrub_files()

    def close(self) -> None:
        if "collection" in self.__dict__:
            self.collection.store.close()
