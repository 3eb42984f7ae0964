"""The service's own errors, beside the engine's."""

from typing import Literal

from voxsieve_engine.common.errors import VoxsieveError

# The known values of a result's `code`.
Code = Literal[
    "invalid_request",
    "bad_audio",
    "bad_vector",
    "wrong_model",
    "insufficient_speech",
    "several_voices",
    "voice_not_found",
    "excluded",
    "source_unavailable",
    "expired",
    "partial",
    "empty",
    "weak_evidence",
    "unusual_audio",
    "too_few_speakers",
    "similar_speakers",
    "ambiguous",
    "exists",
    "conflict",
    "not_found",
    "unknown_group",
    "erased",
    "deleted",
    "not_kept",
    "no_source",
    "forbidden_source",
    "missing_source",
    "changed_source",
    "voiceprints_omitted",
    "store",
    "internal",
]
INTERNAL_REASON = "the worker failed on this message; see its log"  # For the code `internal`.


class RequestError(VoxsieveError):
    """A name, an option or a message is not acceptable."""


class ConcurrentReindexError(RequestError):
    """Of two processes that reindex at once, the slower one's work is dropped."""


class WrongModelError(RequestError):
    """Vectors were not made by the collection's model, or do not say which model made them."""

    code = "wrong_model"


class UnknownGroupError(RequestError):
    """`discover` gives no group with this id."""

    code = "unknown_group"


class ErasedVoiceError(RequestError):
    """Every appearance that had this voice id has been erased."""

    code = "erased"


class NotFoundError(RequestError):
    code = "not_found"


class ConflictError(RequestError):
    """Someone else has changed what the request was based on."""

    code = "conflict"


class AudioUnavailableError(VoxsieveError):
    """Stored audio cannot be played, and `code` says why."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class ForbiddenPathError(RequestError):
    def __init__(self) -> None:
        super().__init__("the path must be absolute or s3://BUCKET/KEY, and under a root that --audio-root allows")


class MissingFileError(RequestError):
    def __init__(self) -> None:
        super().__init__("there is no such file")


class SourceUnavailableError(VoxsieveError):
    """The storage that holds a `path` failed, timed out or denied access. Trying again may work."""

    code = "source_unavailable"


class StoreError(VoxsieveError):
    """The store cannot be used as it is set up."""

    code = "store"


class StoreUnavailableError(StoreError):
    """The store cannot be reached or written just now. Trying again may work."""


class DamagedStoreError(StoreError):
    """Stored data fails its checksum. `keys` are the damaged entries, if the damage is confined to entries."""

    def __init__(self, message: str, reason: str = "", keys: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.reason, self.keys = reason, keys


class EncryptionKeyError(StoreError):
    """The key that a store or a backup is encrypted with was not given, or a key is malformed."""


class ModelMismatchError(StoreError):
    """Voiceprints are not of the collection's model. After a migration's switch, the request can be retried."""


class ServiceError(VoxsieveError):
    """Kafka cannot be reached, or no worker answered in time."""

    code = "service"


class StoreRollbackError(StoreError):
    """The store has lost writes that it acknowledged, as after a restore from an older copy."""


class NotEnrolledError(RequestError):
    def __init__(self, speaker: str) -> None:
        super().__init__(f"{speaker!r} is not enrolled")


# In process these always raise, even for a command whose result can express a rejection.
RAISED_ERRORS = {
    error_type.code: error_type for error_type in (StoreError, WrongModelError, UnknownGroupError, ErasedVoiceError)
}


def build_error(code: str | None, reason: str | None) -> VoxsieveError:
    """The exception for a rejection that a worker sent."""
    error = {**RAISED_ERRORS, RequestError.code: RequestError}.get(code or "", ServiceError)(reason)
    error.code = code or error.code
    return error
