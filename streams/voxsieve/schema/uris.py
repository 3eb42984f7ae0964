"""The form in which a recording's location is stored and sent."""

from pathlib import Path
from urllib.parse import urlparse

from voxsieve.schema.errors import RequestError
from voxsieve.schema.names import normalize_name

MAX_URI_CHARACTERS = 4096


def to_file_uri(path: Path) -> str | None:
    """Resolve symlinks, which may later point to another file. None for a path that cannot name a file."""
    try:
        return path.resolve().as_uri()
    except ValueError:
        return None


def sanitize_uri(text: str) -> str:
    """Convert an absolute path to a file URI, and strip a URI's user information, parameters, query and fragment.

    Those parts can hold credentials and signatures, so no error message quotes `text`.
    """
    normalize_name(text, "source URI", MAX_URI_CHARACTERS)  # Only to validate: a file is opened by its exact name.
    text = text.strip()
    if text.startswith("/"):
        return Path(text).as_uri()
    try:
        parts = urlparse(text)
        # An unescaped /, ? or # in a password ends the authority early, and puts the rest in another part.
        is_ambiguous = ":" in parts.netloc and text.count("@") > parts.netloc.count("@")
    except ValueError:
        is_ambiguous = True
    if is_ambiguous or not (parts.scheme and (parts.netloc or parts.scheme == "file")):
        raise RequestError(
            "the source URI must be an absolute path or SCHEME://HOST/PATH, with any @ in PATH written as %40"
        )
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], params="", query="", fragment="").geturl()
