"""Limits the thread pools of BLAS."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


def limit_blas_threads(thread_count: int) -> AbstractContextManager[object]:
    """Most matrix products here are too small to gain from BLAS threads, so `map_in_parallel` uses the cores."""
    return _get_controller().limit(limits=thread_count)


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()
