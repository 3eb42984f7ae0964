"""Reads speakers from the store, by name or as an index proposes them, so that deleted or expired ones never appear."""

from collections.abc import Iterable
from dataclasses import dataclass

from voxsieve.schema.errors import NotEnrolledError
from voxsieve.state.collection import Collection
from voxsieve.state.profiles import SpeakerProfile, decode_profile
from voxsieve.state.stores.base import Field, Page
from voxsieve_engine.decision.vectors import ScoringVectors


@dataclass(frozen=True)
class LoadedSpeakers:
    vectors: ScoringVectors
    profiles: list[SpeakerProfile]
    row_by_key: dict[int, int]  # Without expired speakers.

    def get_rows(self, keys: Iterable[int]) -> list[int]:
        return [self.row_by_key[key] for key in keys if key in self.row_by_key]


def load_speakers(collection: Collection, keys: Iterable[int]) -> LoadedSpeakers:
    page = collection.store.read_entries(list(dict.fromkeys(keys)), ["profile", "vectors"])
    speakers = collection.codec.decode(page).speakers
    profiles = [decode_profile(profile) for profile in page.columns["profile"] if profile]
    row_by_key = {
        key: row
        for row, (key, profile) in enumerate(zip(speakers.keys.tolist(), profiles, strict=True))
        if not profile.has_expired
    }
    return LoadedSpeakers(
        collection.policy.prepare_speakers(speakers.voiceprints, speakers.counts), profiles, row_by_key
    )


def read_speaker(collection: Collection, name: str, *fields: Field) -> Page:
    """A page of one entry. Raise `NotEnrolledError` if the speaker is absent or has expired."""
    page = collection.store.read_entries([collection.hash_speaker_name(name)], ["profile", *fields])
    (profile,) = page.columns["profile"]
    if not profile or decode_profile(profile).has_expired:
        raise NotEnrolledError(name)
    return page
