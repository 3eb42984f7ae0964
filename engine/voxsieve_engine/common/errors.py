"""Errors that a user can act on. Their messages are one line, and name the cause."""


class VoxsieveError(Exception):
    """The base of every error that is caused by the input or the configuration, and not by a bug."""

    code = "invalid_request"


class AudioError(VoxsieveError):
    """One recording is invalid. The other recordings of its batch are unaffected."""

    code = "bad_audio"


class TooLittleSpeechError(AudioError):
    code = "insufficient_speech"
    speech_seconds = 0.0


class SeveralVoicesError(AudioError):
    code = "several_voices"


class ManifestError(VoxsieveError):
    """A manifest cannot be read, or is ambiguous."""


class ModelError(VoxsieveError):
    """A model cannot be loaded or trained, or does not support the operation."""


class OutputError(VoxsieveError):
    """An output file cannot be written, or would replace other data."""
