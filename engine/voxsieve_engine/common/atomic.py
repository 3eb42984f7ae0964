"""Atomic replacement of internal files. Files that a user names go through `outputs`."""

import tempfile
from pathlib import Path


def write_atomic(path: Path, data: bytes) -> None:
    """Readers see the previous content or `data`. The mode is 0600, since `data` may hold voiceprints."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".partial-", delete_on_close=False) as file:
        file.write(data)
        file.close()
        Path(file.name).replace(path)
