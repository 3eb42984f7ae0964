"""Finds the audio of stored recordings, from their provenance, a manifest or the archive."""

from dataclasses import dataclass

from msgspec.structs import replace

from voxsieve.service.model_migration.manifest import ManifestIndex
from voxsieve.state.profiles import decode_voice
from voxsieve.state.provenance import Provenance, decode_sources
from voxsieve.state.records import RecordCodec
from voxsieve.state.stores.base import ARCHIVED_VOICES, Entry, Store

NO_SOURCE = "no location is stored for this recording; list its file in a manifest"


@dataclass(frozen=True)
class SourceLocator:
    store: Store
    codec: RecordCodec
    manifest: ManifestIndex

    def locate_recording(self, digest: int, stored: Provenance | None) -> Provenance | None:
        """The source of a speaker's recording."""
        return self.manifest.locate_recording(digest, stored) or self._locate_in_archive(digest)

    def locate_voice(self, entry: Entry) -> tuple[int, Provenance | None]:
        """The digest and source of an entry among `ARCHIVED_VOICES`."""
        (digest,) = self.codec.decode_records(entry["vectors"])["digest"].tolist()
        voice, stored = decode_voice(entry["profile"]), decode_sources(entry.get("sources")).get(digest)
        source = self.manifest.locate_recording(digest, stored)
        if source and not stored:
            source = source.select_voice_channel(voice.channel or 1)
        return digest, source and replace(source, spans=(stored and stored.spans) or voice.turns)

    def _locate_in_archive(self, digest: int) -> Provenance | None:
        """A recording that `discover --name` enrolled has the archived voice's key as its digest."""
        if digest >> 63:
            return None
        page = self.store.get_section(ARCHIVED_VOICES).read_entries([digest], ["profile", "vectors", "sources"])
        ((_, entry),) = page.iter_entries()
        source = self.locate_voice(entry)[1] if entry else None
        return source and replace(source, digest=digest)
