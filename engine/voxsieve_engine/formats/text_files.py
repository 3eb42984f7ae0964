"""Reads the text files that users write."""

from pathlib import Path

from voxsieve_engine.common.errors import ManifestError


def read_text_file(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise ManifestError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line_number = len(error.object[: error.start + 1].splitlines())
        raise ManifestError(
            f'{path}: line {line_number} is not UTF-8 (byte 0x{error.object[error.start]:02X}). Excel\'s "CSV" uses '
            'a code page such as Windows-1252, and its "Unicode Text" uses UTF-16; save the file as "CSV UTF-8"'
        ) from None
