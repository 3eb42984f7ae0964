"""Joins the tracks of a recording into one array with a fixed number of channels."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from voxsieve_engine.common.arrays import Array


def join_tracks(tracks: Sequence[Iterable[Array]], widths: Sequence[int], max_values: int) -> Iterator[Array]:
    """Yield (samples, sum(widths)) blocks. A track is silent after its end, and in channels that a block lacks.

    A block that has to be copied holds at most `max_values` samples over all channels.
    """
    iterators = [filter(len, track) for track in tracks]
    first_columns = [0, *itertools.accumulate(widths)]
    total_width = first_columns[-1]
    blocks: list[Array | None] = [np.empty((0, 0), np.float32)] * len(tracks)
    while True:
        for index, block in enumerate(blocks):
            if block is not None and not len(block):
                blocks[index] = next(iterators[index], None)
        if not (active := {index: block for index, block in enumerate(blocks) if block is not None}):
            return
        if len(tracks) == 1 and active[0].shape[1] == total_width:
            yield active[0]
            blocks[0] = active[0][:0]
            continue
        sample_count = min(max_values // total_width, *map(len, active.values()))
        joined = np.zeros((sample_count, total_width), np.float32)
        for index, block in active.items():
            _copy_channels(block[:sample_count], joined[:, first_columns[index] : first_columns[index + 1]])
            blocks[index] = block[sample_count:]
        yield joined


def _copy_channels(source: Array, target: Array) -> None:
    width = target.shape[1]
    target[:, : source.shape[1]] = source[:, :width]
    if source.shape[1] > width:  # A layout that could not be foreseen. Mixing its extra channels in loses no speech.
        target += source[:, width:].sum(axis=1, keepdims=True)
