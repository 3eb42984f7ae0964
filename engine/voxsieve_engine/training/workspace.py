"""Keeps each finished step on disk, which bounds memory and lets a run resume."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from voxsieve_engine.common.atomic import write_atomic
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.common.packing import pack, unpack

_MARKER = "voxsieve-training"


class Workspace:
    def __init__(self, directory: Path, inputs: object) -> None:
        """Steps left by a run with other inputs are discarded."""
        self.directory, marker = directory, directory / _MARKER
        input_digest = hashlib.sha256(pack(inputs)).digest()
        if directory.exists() and any(directory.iterdir()) and not marker.exists():
            raise ModelError(f"{directory} is not empty, and training needs it as its working directory")
        if marker.exists() and marker.read_bytes() != input_digest:
            self.remove()
        directory.mkdir(0o700, exist_ok=True)
        marker.write_bytes(input_digest)

    def run_step(self, name: str, compute: Callable[[], object]) -> None:
        if not (self.directory / name).exists():
            self.write(name, compute())

    def write(self, name: str, value: object) -> None:
        write_atomic(self.directory / name, pack(value))

    def read[T](self, name: str, target_type: type[T]) -> T:
        return unpack((self.directory / name).read_bytes(), target_type)

    def remove(self) -> None:
        shutil.rmtree(self.directory)
