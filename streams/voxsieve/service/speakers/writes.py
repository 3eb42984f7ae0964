"""What all writes to a speaker's entry share."""

from abc import abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from voxsieve.schema.base import Command, Notice
from voxsieve.schema.errors import RequestError, StoreError
from voxsieve.schema.speakers import Enroll, EnrollVector, Event
from voxsieve.service.context import Context
from voxsieve.service.erasure_journal import build_speaker_record
from voxsieve.service.ledger import CommandWrite
from voxsieve.service.planned_receipts import build_receipt_records
from voxsieve.service.requests import Request
from voxsieve.service.speakers.merges import finish_merge, read_entry
from voxsieve.service.write_order import ItemStamps
from voxsieve.state.erasure_records import ErasureKind, ErasureRecord
from voxsieve.state.profiles import SpeakerProfile, decode_profile
from voxsieve.state.stores.base import Change, Entry
from voxsieve_engine.common.errors import VoxsieveError


class SpeakerWrite[C: Command[Any]](CommandWrite[C, Event]):
    erasure_record: ErasureRecord | None = None  # Set by a plan that removes something.

    def __init__(self, context: Context, request: Request[C]) -> None:
        self.context, self.request, self.speaker = context, request, request.command.key or ""
        super().__init__(context.collection, context.collection.hash_speaker_name(self.speaker), request)

    @abstractmethod
    def plan_speaker_change(self, profile: SpeakerProfile | None, entry: Entry, change: Change) -> Event:
        """Raise `VoxsieveError` to reject the command."""

    def build_erased_result(self) -> Event:
        reason = "the speaker was deleted, renamed or merged after this was sent"
        return replace(Event.build_rejection("deleted", reason), speaker=self.speaker)

    def read_complete_entry(self, entry: Entry) -> Entry:
        """With the fields that the ledger does not read. If it has changed, the ledger plans the write again."""
        stored = read_entry(self.context.collection, self.key)
        return stored if stored.get("profile") == entry["profile"] else entry

    def plan_erasure_record(self, kind: ErasureKind, timestamp: int, item: str | int = "") -> None:
        self.erasure_record = build_speaker_record(self.context.collection, kind, timestamp, [self.speaker], item)

    def plan_change(self, entry: Entry, change: Change) -> Event:
        profile, self.erasure_record = decode_profile(entry["profile"]) if entry else None, None
        if profile and profile.merge and not isinstance(self.command, Enroll | EnrollVector):
            # The merge may have copied the entry already, and a second copy carries over only additions.
            finish_merge(self.context, self.key)
            change.replace["profile"] = entry["profile"]  # This is outdated now, so the ledger plans the write again.
            return self.build_erased_result()
        try:
            if profile and profile.speaker != self.speaker:
                raise RequestError("this name's hash collides with another speaker's; choose another name")
            event = self.plan_speaker_change(profile, entry, change)
        except StoreError:
            raise
        except VoxsieveError as error:
            change.replace, change.append, change.delete, change.tombstone = {}, {}, False, None
            event = Event.build_rejection(error.code, str(error))
        return replace(event, speaker=self.speaker)


def apply_removals(context: Context, writes: Sequence[SpeakerWrite[Any]]) -> list[Any]:
    """Like `Ledger.apply_writes`, and it adds what they removed to the erasure journal."""
    events = context.speaker_ledger.apply_writes(writes)
    records: list[ErasureRecord] = []
    for write, event in zip(writes, events, strict=True):
        # A delete that finds nobody still writes a tombstone. It may retry one that stopped before its record.
        if write.erasure_record and event and event.code in (None, "not_found"):
            records += [] if event.code else build_receipt_records(context, write.request, event)
            records.append(write.erasure_record)
    context.erasure_journal.add_records(records)
    return events


def apply_consent(
    profile: SpeakerProfile, consent: str | None, expires: datetime | None, stamps: ItemStamps
) -> SpeakerProfile:
    """None leaves the field as it is."""
    if expires and expires <= datetime.now(UTC):
        raise RequestError("the expiry is in the past")
    if consent:
        stamps.claim_item("consent", consent)
    if expires and stamps.claim_item("expires"):
        profile = replace(profile, expires=expires)
    return replace(profile, consent=append_unique(profile.consent, consent))


def append_unique(items: list[str], item: str | None) -> list[str]:
    return items if item is None or item in items else [*items, item]


def build_similar_name_notices(names: list[str]) -> list[Notice]:
    message = "a speaker whose name differs only in letter case or spacing is enrolled separately"
    return [Notice(code="similar_name", message=message, speaker=name) for name in names]
