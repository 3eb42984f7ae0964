"""Keeps a removal's answer for a later attempt at the same message, which finds nothing left to remove.

That attempt follows a crash between the removal's steps, or a rollback, after which the journal removes it first.
"""

from collections.abc import Sequence
from typing import Any

from voxsieve.schema.base import Result
from voxsieve.service.context import Context
from voxsieve.service.ledger import COMMIT_KEY
from voxsieve.service.receipts import RequestReceipts, get_planned_receipt_name
from voxsieve.service.requests import Request, get_timestamp
from voxsieve.state.erasure_records import ErasureRecord, ReceiptKind
from voxsieve.state.stores.base import RECEIPT_SECONDS, Change


def build_receipt_records(context: Context, request: Request[Any], result: Result) -> list[ErasureRecord]:
    """For the erasure journal. Only a message can be attempted again."""
    if not ((position := request.origin.position) and request.origin.request_id):
        return []
    receipt = RequestReceipts(context.collection, request).encode_receipt(result).decode()
    kind: ReceiptKind = "archive_receipt" if request.command.route.queue == "archive" else "speaker_receipt"
    return [ErasureRecord(kind, position.timestamp, [COMMIT_KEY], get_planned_receipt_name(position), receipt=receipt)]


def plan_receipt(context: Context, request: Request[Any], result: Result) -> None:
    """Call it before the first step of a removal that has several."""
    store_planned_receipts(context, records := build_receipt_records(context, request, result))
    context.erasure_journal.add_records(records)


def store_planned_receipts(context: Context, records: Sequence[ErasureRecord]) -> None:
    """Records of other kinds are ignored."""
    oldest_timestamp = get_timestamp() - 1000 * RECEIPT_SECONDS
    for kind, store in ("speaker_receipt", context.collection.store), ("archive_receipt", context.archive.recordings):
        selected = [item for item in records if item.kind == kind and item.timestamp > oldest_timestamp]
        if changes := [Change(COMMIT_KEY, None, receipts={str(r.item): r.receipt.encode()}) for r in selected]:
            store.write_changes(changes)
