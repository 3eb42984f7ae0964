"""Fills numba's cache from a child process, so that no request waits for the compiler.

A thread would not do: the compiler holds the GIL, and NumPy code would wait 5 ms for it after each operation.
"""

import atexit
import contextlib
import functools
import importlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import ModuleType
from typing import Any

logger = logging.getLogger(__name__)
_children: list[subprocess.Popen[bytes]] = []


class _CacheMissError(Exception):
    pass


class CompiledModule:
    """A module that compiles its functions, with explicit signatures and a cache, when it is imported."""

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.Lock()
        self._module: ModuleType | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._has_failed = False

    def load(self) -> ModuleType:
        """Compile in this process if necessary. A request calls this only after `load_if_cached` has succeeded."""
        self._module = self._module or importlib.import_module(self._name)
        return self._module

    def load_if_cached(self) -> ModuleType | None:
        """Return None until the module is in the cache. The first miss starts a child process that compiles it.

        The child may outlive a short command, so that the next command finds the cache filled.
        """
        with self._lock:
            if self._module or self._has_failed or (self._child and self._child.poll() is None):
                return self._module
            try:
                self._module = _import_without_compiling(self._name)
            except _CacheMissError:
                if self._child:
                    self._has_failed = True
                    logger.warning(
                        "%s is not in numba's cache after its compiler exited with status %s, so searches stay "
                        "slow; set NUMBA_CACHE_DIR to a writable path",
                        self._name,
                        self._child.returncode,
                    )
                else:
                    self._child = _start_compiler(self._name)
            return self._module


@functools.cache
def use_temporary_cache() -> bool:
    """Cache in a directory that lasts as long as this process. Return False if none can be created."""
    logger.warning("compiled code is not cached, so each process recompiles it; set NUMBA_CACHE_DIR to a writable path")
    try:
        # It must be private, because numba executes its cache.
        os.environ["NUMBA_CACHE_DIR"] = directory = tempfile.mkdtemp(prefix="voxsieve-numba-")
    except OSError:
        return False

    @atexit.register
    def remove_cache() -> None:
        for child in _children:
            child.kill()
            child.wait()
        shutil.rmtree(directory, ignore_errors=True)

    return True


def _import_without_compiling(name: str) -> ModuleType:
    from numba.core import event

    thread = threading.current_thread()

    class CompilationGuard(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            if threading.current_thread() is thread:
                raise _CacheMissError

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", CompilationGuard()):
        return importlib.import_module(name)


def _start_compiler(name: str) -> subprocess.Popen[bytes]:
    # An inherited pipe would make the reader of a command's output wait for the child.
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, name],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _children.append(child)
    return child


def _compile_module(name: str) -> None:
    """Workers start together. With this lock one of their children compiles, and the others find the cache filled."""
    with Path(__file__).open("rb") as lock_file:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # NFS cannot lock a file that is open for reading.
                fcntl.flock(lock_file, fcntl.LOCK_EX)
        importlib.import_module(name)


if __name__ == "__main__":
    _compile_module(sys.argv[1])
