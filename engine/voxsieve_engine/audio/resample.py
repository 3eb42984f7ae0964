"""Every recording is analysed at one rate."""

import numpy as np
import soxr

from voxsieve_engine.common.arrays import Array

RATE = 16_000


class Resampler:
    """Converts (samples, channels) blocks to `RATE`. The output does not depend on where blocks end."""

    def __init__(self, rate: int, channel_count: int) -> None:
        self._empty_block = np.empty((0, channel_count), np.float32)
        self._stream = None if rate == RATE else soxr.ResampleStream(rate, RATE, channel_count)

    def feed(self, block: Array) -> Array:
        return self._stream.resample_chunk(block) if self._stream else block

    def finish(self) -> Array:
        return self._stream.resample_chunk(self._empty_block, last=True) if self._stream else self._empty_block
