"""Cuts a time range out of decoded audio."""

import math
from collections.abc import Iterable, Iterator

from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import AudioError

# Segment times are rounded, and decoders differ in padding. Kaldi's extract-segments has the same tolerance.
_MAX_OVERSHOOT_SECONDS = 0.5
_MAX_SECONDS = 1e9


def check_time_range(start: float, end: float | None) -> None:
    if not 0 <= start < _MAX_SECONDS:
        raise AudioError(f"start must be a number of seconds from 0, not {start:g}")
    if end is not None and not start < end < _MAX_SECONDS:
        raise AudioError(f"end must be a number of seconds after start ({start:g}), not {end:g}")


def cut_time_range(blocks: Iterable[Array], start: float, end: float | None, offset: int = 0) -> Iterator[Array]:
    """Yield the samples from `start` to `end` seconds, and read no block after them.

    `offset` is the index in the recording of the first block's first sample.
    """
    check_time_range(start, end)
    start_index, end_index = round(start * RATE), math.inf if end is None else round(end * RATE)
    for block in blocks:
        if offset + len(block) > start_index:
            yield block[max(start_index - offset, 0) : int(min(end_index - offset, len(block)))]
        offset += len(block)
        if offset >= end_index:
            return
    if start and offset <= start_index:
        raise AudioError(f"start is {start:g} s, but the recording lasts {offset / RATE:.2f} s")
    if end is not None and end > offset / RATE + _MAX_OVERSHOOT_SECONDS:
        raise AudioError(f"end is {end:g} s, but the recording lasts {offset / RATE:.2f} s")
