"""The one normalisation of names, file names and metadata."""

import re
import unicodedata

# Without U+3000, the usual separator in Japanese names.
_SPACES = re.compile("[\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f]")
# Soft hyphen, zero-width spaces, byte order mark and bidirectional controls. U+200C and U+200D are part of spelling.
_INVISIBLE = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")


def normalize_text(text: str) -> str:
    """Return one spelling for all texts that look the same."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _SPACES.sub(" ", _INVISIBLE.sub("", text)))
    return text.strip()
