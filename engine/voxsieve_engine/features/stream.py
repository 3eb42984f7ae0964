"""The streaming front end. A whole file is just one chunk, so there is no second, offline path."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.features import speech
from voxsieve_engine.features.spectrum import (
    BIN_COUNT,
    BIN_HERTZ,
    HOP_SAMPLES,
    Window,
    compute_power_spectra,
    count_frames,
)
from voxsieve_engine.features.speech import HighBand
from voxsieve_engine.features.vad_features import VAD_STEP_FRAMES
from voxsieve_engine.features.windows import compute_running_max

# Levels and cepstral means are taken over this many frames to each side.
NORMALIZATION_RADIUS = 150
ECHO_FRAMES = 30
# Everything computed for a frame depends only on frames this close to it.
_LEFT_CONTEXT_FRAMES = NORMALIZATION_RADIUS + max(NORMALIZATION_RADIUS, speech.CONTEXT_BEFORE + ECHO_FRAMES)
_RIGHT_CONTEXT_FRAMES = NORMALIZATION_RADIUS + max(NORMALIZATION_RADIUS, speech.CONTEXT_AFTER + speech.VAD_BLOCK_FRAMES)
# Spectra are large, so a block has only the context that its cepstra and crosstalk read.
_LEFT_BLOCK_FRAMES = NORMALIZATION_RADIUS + ECHO_FRAMES

_TELEPHONE_BAND = slice(BIN_HERTZ.searchsorted(300, "right"), BIN_HERTZ.searchsorted(3400))
_TELEPHONE_WEIGHTS = np.full_like(BIN_HERTZ[_TELEPHONE_BAND], 1 / len(BIN_HERTZ[_TELEPHONE_BAND]), "f")


@dataclass(frozen=True)
class FrameBlock:
    """Consecutive frames (`valid_range`), with the context around them."""

    power: Array  # (frames, BINS)
    valid_range: slice
    start_frame: int  # The frame index of `power[0]` in the recording.
    energy: Array  # In the telephone band, so that a recording and its telephone copy agree.
    peak: Array  # The local maximum of `energy`. Normalising by it makes features independent of gain.
    speech_mask: Array  # Per frame: within speech, short pauses included.
    audible_mask: Array  # Per frame: within speech, and above the noise floor.
    high_band: HighBand


class FrontEnd:
    """Splits one channel into blocks of `block_frames` frames, at boundaries that do not depend on chunking."""

    def __init__(
        self, detector: speech.SpeechDetector, window: Window, block_frames: int, deferred_frames: int = 0
    ) -> None:
        """`feed` yields a block `deferred_frames` late, so that `read_blocks` can analyse it with the later frames."""
        assert block_frames % speech.VAD_BLOCK_FRAMES == 0
        self._detector, self._window = detector, window
        self._block_frames, self._deferred_frames = block_frames, deferred_frames
        self._pending_samples: list[Array] = []
        self._pending_sample_count = 0
        self._emitted_frame_count = 0
        self._power = np.empty((0, BIN_COUNT), np.float32)  # From `_start_frame`.
        # These two are from `_context_start_frame`.
        self._energies = np.empty((2, 0), np.float32)  # In the telephone band, and in the VAD's.
        self._vad_features: Array | None = None  # Of the last block built, which the next one mostly overlaps.

    def feed(self, samples: Array) -> Iterator[FrameBlock]:
        """Yield the blocks whose context is now complete."""
        self._pending_samples.append(samples)
        self._pending_sample_count += len(samples)
        while self._count_spare_frames() >= self._deferred_frames:
            self._compute_pending_spectra()
            stop_frame = self._emitted_frame_count + self._block_frames + _RIGHT_CONTEXT_FRAMES
            yield self._emit_block(self._build_block(stop_frame))

    def read_blocks(self) -> list[FrameBlock]:
        """The deferred blocks, then a final one as if the recording ended here. `feed` may be called again afterwards.

        The final block's frames are returned again later. The list is empty only if there is no frame.
        """
        self._compute_pending_spectra()
        if not len(self._power):
            return []
        remainder, blocks = self._build_block(self._start_frame + len(self._power)), []
        while self._count_spare_frames() >= 0:
            blocks.append(self._emit_block(remainder))
            remainder = replace(remainder, valid_range=slice(blocks[-1].valid_range.stop, len(remainder.power)))
        if len(blocks) > 1:
            self._power = self._power.copy()  # A view would keep the spectra of all those blocks in memory.
        return [*blocks, remainder]

    @property
    def _start_frame(self) -> int:
        return max(0, self._emitted_frame_count - _LEFT_BLOCK_FRAMES)

    @property
    def _context_start_frame(self) -> int:
        return max(0, self._emitted_frame_count - _LEFT_CONTEXT_FRAMES)

    def _count_spare_frames(self) -> int:
        """The frames beyond the next block's context. The count is negative while that is incomplete."""
        frame_count = self._start_frame + len(self._power) + count_frames(self._pending_sample_count)
        return frame_count - self._emitted_frame_count - self._block_frames - _RIGHT_CONTEXT_FRAMES

    def _compute_pending_spectra(self) -> None:
        if count_frames(self._pending_sample_count):
            chunks = self._pending_samples
            samples = np.concatenate(chunks) if len(chunks) > 1 else chunks[0]
            power = compute_power_spectra(samples, self._window)
            energy = power[:, _TELEPHONE_BAND] @ _TELEPHONE_WEIGHTS + np.float32(1e-20)
            self._energies = np.hstack([self._energies, [energy, speech.compute_band_energy(power)]])
            self._power = np.concatenate([self._power, power]) if len(self._power) else power
            self._pending_samples = [samples[len(power) * HOP_SAMPLES :].copy()]
            self._pending_sample_count = len(self._pending_samples[0])

    def _build_block(self, stop_frame: int) -> FrameBlock:
        """Its valid range is all frames that have not been emitted, up to `stop_frame`."""
        power, offset = self._power[: stop_frame - self._start_frame], self._start_frame - self._context_start_frame
        energy, vad_energy = self._energies[:, : offset + len(power)]
        self._vad_features = speech.extend_features(power, self._vad_features, offset)
        columns = (
            energy,
            compute_running_max(energy, NORMALIZATION_RADIUS, NORMALIZATION_RADIUS),
            *self._detector.classify_frames(self._vad_features, vad_energy),
        )
        energy, peak, speech_mask, audible_mask = (column[offset:] for column in columns)
        valid_range = slice(self._emitted_frame_count - self._start_frame, len(power))
        return FrameBlock(
            power, valid_range, self._start_frame, energy, peak, speech_mask, audible_mask, self._detector.high_band
        )

    def _emit_block(self, remainder: FrameBlock) -> FrameBlock:
        """Return the first block of `remainder`, and drop the frames that only it needs."""
        start_frame, context_start_frame = self._start_frame, self._context_start_frame
        self._emitted_frame_count += self._block_frames
        drop_count = self._context_start_frame - context_start_frame
        self._power, self._energies = self._power[self._start_frame - start_frame :], self._energies[:, drop_count:]
        if self._vad_features is not None:
            self._vad_features = self._vad_features[:, drop_count // VAD_STEP_FRAMES :]
        first = remainder.valid_range.start
        return replace(remainder, valid_range=slice(first, first + self._block_frames))
