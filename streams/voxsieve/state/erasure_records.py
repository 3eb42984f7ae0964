"""What an erasure removed, in a form that can be applied again to an older copy of the store. It holds no name."""

import math
import time
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import xxhash

from voxsieve.state.records import hash_name
from voxsieve.state.stores.base import Change, Store
from voxsieve.state.stores.keys import derive_speaker_key

_OUTBOX_SECTION = "erasure_outbox"

PLANNED_RECEIPT_PREFIX = "planned-"

type ErasureKind = Literal["speaker", "move", "membership", "speaker_recording", "recordings", "voices", "api_key"]
type ReceiptKind = Literal["speaker_receipt", "archive_receipt"]

type _Int63 = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
type _CollectionId = Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{0,64}\Z")]  # A BLAKE2b key has at most 64 bytes.


class ErasureRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: ErasureKind | ReceiptKind
    timestamp: _Int63  # In Unix milliseconds. Only what was written before is erased.
    keys: list[_Int63]  # Of entries. A move has those of its source and its target.
    # A membership's watchlist, a receipt's name, or the digest of a speaker's recording or of an API key.
    item: str | int = ""
    # A speaker's key depends on the collection's secret. These identify the speaker in a recreated collection.
    collection_id: _CollectionId = ""
    name_digests: list[_Int63] = []
    receipt: str = ""  # As the ledger stores it.

    def __post_init__(self) -> None:
        """Clients may write to the topic too, and a malformed record must not stop recovery."""
        name_count = {"move": 2, "speaker": 1, "membership": 1, "speaker_recording": 1}.get(self.kind, 0)
        if len(self.name_digests) < name_count or bool(name_count) != bool(self.collection_id):
            raise ValueError(f"a record of the kind {self.kind} needs {name_count} name_digests, with collection_id")
        if not (name_count or self.keys):
            raise ValueError(f"a record of the kind {self.kind} needs keys")
        if self.kind.endswith("receipt") and not str(self.item).startswith(PLANNED_RECEIPT_PREFIX):
            raise ValueError(f"the item of a record of the kind {self.kind} must start with {PLANNED_RECEIPT_PREFIX}")

    @property
    def id(self) -> int:
        return xxhash.xxh3_64_intdigest(msgspec.json.encode(self)) >> 1


decode_erasure_record = msgspec.json.Decoder(ErasureRecord).decode


def compute_name_digest(collection_id: str, speaker: str) -> int:
    return derive_speaker_key(hash_name(speaker), collection_id)


class ErasureOutbox:
    """The records that no worker has copied to Kafka yet. The store's expiry index lists them by age."""

    def __init__(self, store: Store) -> None:
        self._store = store.get_section(_OUTBOX_SECTION)

    def add_records(self, records: Sequence[ErasureRecord]) -> None:
        now = time.time()
        self._store.write_changes(
            [Change(item.id, None, {"profile": msgspec.json.encode(item)}, expires=now) for item in records]
        )

    def read_records(self) -> list[ErasureRecord]:
        keys = self._store.list_expired_keys(math.inf) if self._store.count_entries() else []
        return [decode_erasure_record(data) for data in self._read_profiles(keys) if data]

    def remove_records(self, records: Sequence[ErasureRecord]) -> None:
        self._store.write_changes([Change(item.id, msgspec.json.encode(item), delete=True) for item in records])

    def has_any(self, records: Sequence[ErasureRecord]) -> bool:
        return any(self._read_profiles([item.id for item in records]))

    def has_older(self, seconds: float) -> bool:
        return bool(self._store.list_expired_keys(time.time() - seconds))

    def _read_profiles(self, keys: list[int]) -> list[bytes | None]:
        return self._store.read_entries(keys, ["profile"]).columns["profile"] if keys else []
