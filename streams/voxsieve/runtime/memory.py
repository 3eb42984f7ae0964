"""Returns freed memory to the system. glibc keeps the gaps in its heap, so a process would stay at its highest peak."""

import ctypes
import time
from collections.abc import Callable
from threading import Thread

_TRIM_INTERVAL_SECONDS = 10


def start_trimming_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        Thread(target=_trim_periodically, args=(trim,), daemon=True).start()


def _trim_periodically(trim: Callable[[int], object]) -> None:
    while True:
        time.sleep(_TRIM_INTERVAL_SECONDS)
        trim(0)
