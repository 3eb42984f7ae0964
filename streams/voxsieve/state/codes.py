"""Passes over a collection that add or remove the `codes` field, which only some indexes use."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from voxsieve.state.generation import Generation
from voxsieve.state.records import SLOTS, RecordCodec
from voxsieve.state.stores.base import Change, Cursor, Page, Store
from voxsieve_engine.common.arrays import sum_runs


def backfill_codes(
    store: Store, codec: RecordCodec, generation: Generation, cursor: Cursor, on_progress: Callable[[int], object] = int
) -> None:
    for page in store.iter_changes(cursor, ["profile", "vectors", "kernel", "codes"]):
        # Each write is conditional on the profile that was read, so it cannot restore a speaker deleted since.
        # A write that fails was overtaken by one that is later in the change log.
        on_progress(sum(store.write_changes(list(_build_changes(codec, generation, page)))))


def remove_codes(store: Store) -> None:
    for page in store.iter_changes({}, ["profile", "codes"]):
        entries = [(key, entry) for key, entry in page.iter_entries() if "codes" in entry]
        store.write_changes([Change(key, entry["profile"], replace={"codes": b""}) for key, entry in entries])


def _build_changes(codec: RecordCodec, generation: Generation, page: Page) -> Iterator[Change]:
    stored = codec.decode(page)
    speakers, profiles = stored.speakers, filter(None, page.columns["profile"])
    assert stored.slots is not None
    is_outdated = stored.slots["generation"][:, generation.slot] != generation.id
    if not is_outdated.any():
        return
    outdated_counts = sum_runs(is_outdated.astype(int), speakers.counts)
    slots = generation.fill(codec.model, speakers.voiceprints, stored.slots).tobytes()
    bounds = itertools.pairwise([0, *(SLOTS.itemsize * np.cumsum(speakers.counts)).tolist()])
    for key, profile, count, (start, stop) in zip(
        speakers.keys.tolist(), profiles, outdated_counts, bounds, strict=True
    ):
        if count:
            yield Change(key, profile, replace={"codes": slots[start:stop]})
