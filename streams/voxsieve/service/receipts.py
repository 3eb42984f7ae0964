"""A result as the ledger stores it. A receipt outlives an erasure, so it holds no name and no link to the archive.

A repeat of the command carries the names, and they are restored from it.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from voxsieve.schema.base import Command, Failure, Result
from voxsieve.schema.errors import ErasedVoiceError, SourceUnavailableError, UnknownGroupError
from voxsieve.schema.speakers import Delete, Enroll
from voxsieve.schema.watchlists import Unwatch, Watch
from voxsieve.service.requests import Position, Request
from voxsieve.state.collection import Collection
from voxsieve.state.erasure_records import PLANNED_RECEIPT_PREFIX
from voxsieve.state.replicas import ShardUnavailableError
from voxsieve_engine.common.errors import AudioError

_NAME_FIELDS = ("speaker", "watchlist", "recording", "target")
# Receipts that earlier releases stored are found under these prefixes.
_PREFIXES: dict[type, str] = {Enroll: "Enrolment", Delete: "Deletion", Watch: "Watch", Unwatch: "Watch"}
_DIGEST_FIELD = "request_digest"
_TRANSIENT_CODES = ("internal", ShardUnavailableError.code, SourceUnavailableError.code)
_ABSENT_CODES = ("not_found", ErasedVoiceError.code, UnknownGroupError.code)
_CONFLICT_REASON = (
    "an earlier request with this request-id had other audio or options, and took effect; send this one with a new id"
)


class _RequestDigest(NamedTuple):
    """Keyed with the collection's secret, so that a receipt alone confirms no name and no audio."""

    options: str
    audio: str | None  # None if the audio could not be read.

    def is_repeat_of(self, first: _RequestDigest) -> bool:
        """A repeat's `path` may name a file that has since been removed."""
        return self.options == first.options and self.audio in (None, first.audio)


class RequestReceipts:
    """Reads and writes the receipts of one request, which has a `request_id`.

    The id's receipt belongs to the request that took effect or, until one does, to the latest that was rejected. So a
    rejection is also stored under its message's position, where a replay of that message finds it.
    """

    def __init__(self, collection: Collection, request: Request[Any]) -> None:
        self._collection, self._command, origin = collection, request.command, request.origin
        # An enrolment and a delete that share a `request_id` are still two requests.
        prefix = _PREFIXES.get(type(self._command), type(self._command).__name__)
        self._id_name = _hash_name(f"{prefix} {origin.request_id}")
        self._position_name = origin.position and _hash_name(f"{prefix}@{tuple(origin.position)}")
        is_removal = self._command.route.is_removal
        self.planned_name = get_planned_receipt_name(origin.position) if origin.position and is_removal else None

    def list_names(self, *, is_replay: bool) -> list[str]:
        """The receipts that `find_result` reads, in order of precedence."""
        return [self._position_name, self._id_name] if is_replay and self._position_name else [self._id_name]

    def find_result(self, get_receipt: Callable[[str], bytes | None], *, is_replay: bool) -> Result | None:
        """The first answer, or a conflict. None if a new message must run."""
        if not (data := next(filter(None, map(get_receipt, self.list_names(is_replay=is_replay))), None)):
            return None
        values = msgspec.json.decode(data)
        stored = values.pop(_DIGEST_FIELD, None)  # Receipts of earlier releases have none, and match any request.
        result, first = _decode_result(values, self._command), stored and _RequestDigest(*stored)
        if is_replay:
            return result
        is_repeat = not first or self._digest.is_repeat_of(first)
        if not (result.code or is_repeat):
            return self._command.build_rejection("conflict", _CONFLICT_REASON, self._command.key)
        is_transient = result.code and (result.code in _TRANSIENT_CODES or (first and first.audio is None))
        return result if is_repeat and not is_transient else None

    def encode_receipts(self, result: Result, *, has_run: bool) -> dict[str, bytes]:
        """By name. Without `has_run`, `result` came from `find_result`."""
        names = [self._id_name] if has_run else []
        if result.code and self._position_name:
            names.append(self._position_name)
        return dict.fromkeys(names, self.encode_receipt(result)) if names else {}

    def encode_receipt(self, result: Result) -> bytes:
        return msgspec.json.encode(_encode_result(result, self._command) | {_DIGEST_FIELD: self._digest})

    def select_result(self, result: Result, planned_receipt: bytes | None) -> Result:
        """A removal that finds nothing has the answer of an earlier attempt. See `planned_receipts.py`."""
        if not (planned_receipt and result.code in _ABSENT_CODES):
            return result
        (values := msgspec.json.decode(planned_receipt)).pop(_DIGEST_FIELD, None)
        return _decode_result(values, self._command)

    @cached_property
    def _digest(self) -> _RequestDigest:
        command = self._command
        # Clients derive `source_uri` from the file's location, which may differ in a retry.
        omitted = {name: None for name in ("audio", "source_uri") if name in command.__struct_fields__}
        options = msgspec.json.encode(msgspec.structs.replace(command, **omitted), order="deterministic")
        audio, audio_digest = getattr(command, "audio", None), None
        if not audio or audio.data or getattr(command, "path", None) is None:
            with suppress(AudioError):
                audio_digest = self._hash_with_secret(audio.hash_content().sha256.encode() if audio else b"")
        return _RequestDigest(self._hash_with_secret(options), audio_digest)

    def _hash_with_secret(self, data: bytes) -> str:
        """With the id as a salt, two receipts do not show that their requests had the same audio."""
        secret = self._collection.settings.secret.encode()
        return hashlib.blake2b(self._id_name.encode() + data, digest_size=8, key=secret).hexdigest()


def get_planned_receipt_name(position: Position) -> str:
    return PLANNED_RECEIPT_PREFIX + "-".join(map(str, position))


def _hash_name(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _encode_result(result: Result, command: Command[Any]) -> dict[str, Any]:
    values = result.to_dict()
    if not result.code:
        values.pop("reason", None)  # It may name another recording.
    for field, name in _get_names(command).items():
        if field in values:
            values[field] = ""
        if "reason" in values:
            values["reason"] = values["reason"].replace(repr(name), f"\0{field}")
    for notice in values.get("notices", []):
        notice.pop("speaker", None)
    for field in ("kept_appearances", "possible_appearances"):
        values.get("erasure", {}).pop(field, None)
    return values


def _decode_result(values: dict[str, Any], command: Command[Any]) -> Result:
    for field, name in _get_names(command).items():
        if field in values or field == command.route.key_field:
            values[field] = name
        if "reason" in values:
            values["reason"] = values["reason"].replace(f"\0{field}", repr(name))
    result_type = command.get_result_type()
    is_failure = "code" in values and isinstance(result_type.build_rejection("", ""), Failure)
    return msgspec.convert(values, Failure if is_failure else result_type)


def _get_names(command: Command[Any]) -> dict[str, str]:
    return {field: name for field in _NAME_FIELDS if (name := getattr(command, field, None))}
