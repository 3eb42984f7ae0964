"""Crosstalk suppression and duplicate detection for multichannel audio. Channels are selected, never mixed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voxsieve_engine.common.arrays import Array, normalize_length
from voxsieve_engine.features.stream import ECHO_FRAMES, FrameBlock
from voxsieve_engine.features.windows import compute_running_max

_CROSSTALK_RATIO = 10**-1.2  # 12 dB
_DUPLICATE_CORRELATION = 0.8
_LEAK_RATIO, _LEAK_CORRELATION, _MAX_LEAK_DELAY_FRAMES = 10**-0.7, 0.6, 40


def suppress_crosstalk(blocks: Sequence[FrameBlock]) -> Sequence[FrameBlock]:
    """Mask the frames in which a channel has only the crosstalk or echo of speech on another."""
    if len(blocks) == 1:
        return blocks
    speech_levels = [compute_running_max(block.energy * block.speech_mask, ECHO_FRAMES, 5) for block in blocks]
    masked_blocks = []
    for channel, block in enumerate(blocks):
        interference = np.max([levels for other, levels in enumerate(speech_levels) if other != channel], axis=0)
        is_direct = compute_running_max(block.energy, ECHO_FRAMES, 5) >= _CROSSTALK_RATIO * interference
        masked_blocks.append(
            replace(block, speech_mask=block.speech_mask & is_direct, audible_mask=block.audible_mask & is_direct)
        )
    return masked_blocks


def is_leaked_span(energies: Array, channel: int, start: int, stop: int) -> bool:
    """Whether `channel` only follows the envelope of a louder one, from `start` to `stop`.

    `energies` is (channels, frames). This finds what `cancel_crosstalk` cannot: a reverberant or multitrack leak.
    """
    envelope = np.sqrt(energies[channel, start:stop])
    context = energies[:, max(0, start - _MAX_LEAK_DELAY_FRAMES) : stop]
    for other in context[_LEAK_RATIO * context.sum(axis=1) > energies[channel, start:stop].sum()]:
        delayed = np.lib.stride_tricks.sliding_window_view(np.sqrt(other), len(envelope))
        is_louder = _LEAK_RATIO * np.vecdot(delayed, delayed) > envelope @ envelope
        correlations = normalize_length(delayed - delayed.mean(axis=1, keepdims=True)) @ normalize_length(
            envelope - envelope.mean()
        )
        if (is_louder & (correlations > _LEAK_CORRELATION)).any():
            return True
    return False


def compute_envelope_moments(blocks: Sequence[FrameBlock]) -> Array:
    """Sums of products of [1, each channel's amplitude envelope]. They are additive over blocks."""
    envelopes = [np.sqrt(block.energy[block.valid_range], dtype=float) for block in blocks]
    rows = np.array([np.ones_like(envelopes[0]), *envelopes])
    return rows @ rows.T


def drop_duplicate_channels(channels: Sequence[int], moments: Array) -> list[int]:
    """Drop each channel whose amplitude envelope correlates with that of an earlier one in `channels`.

    The envelope, unlike the waveform, still correlates when a copy is inverted, delayed or from a second microphone.
    """
    means = moments[0, 1:] / moments[0, 0]
    covariance = moments[1:, 1:] / moments[0, 0] - np.outer(means, means)
    unique: list[int] = []
    for channel in channels:
        if all(
            covariance[channel, k] < _DUPLICATE_CORRELATION * np.sqrt(covariance[channel, channel] * covariance[k, k])
            for k in unique
        ):
            unique.append(channel)
    return sorted(unique)
