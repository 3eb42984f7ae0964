"""Reads many time ranges of one file with one decoding pass and one hash."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from voxsieve_engine.audio.decode import Audio, ContentHash, decode
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.audio.time_range import cut_time_range
from voxsieve_engine.audio.warnings import WarningLog
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import AudioError

_MAX_BATCH_SEGMENTS = 512  # Bounds the memory for statistics.
_RETAINED_SAMPLES = 60 * RATE  # A range that overlaps the previous one by more may start a new pass.


def split_batches(audios: Sequence[Audio], batch_size: int) -> list[list[Audio]]:
    """A batch grows past `batch_size` to keep consecutive time ranges of one file together."""
    batches: list[list[Audio]] = []
    for audio in audios:
        continues_file = batches and audio.time_range and audio.data == batches[-1][-1].data
        if not batches or len(batches[-1]) >= (_MAX_BATCH_SEGMENTS if continues_file else batch_size):
            batches.append([])
        batches[-1].append(audio)
    return batches


def get_reading_order(audios: Sequence[Audio]) -> list[int]:
    """Indexes of `audios`, in the order that takes a `SegmentReader` the fewest passes."""
    keys = [(hash(audio.data), audio.channel or 0, audio.start) if audio.time_range else () for audio in audios]
    return sorted(range(len(audios)), key=keys.__getitem__)


class SegmentReader:
    """`decode` and `Audio.hash_content`, reusing the work for the previous time range if it was of the same file."""

    def __init__(self) -> None:
        self._pass: _DecodingPass | None = None

    def decode(self, audio: Audio, warning_log: WarningLog | None = None) -> Iterator[Array]:
        if not audio.time_range:
            return decode(audio, warning_log)
        return self._select_pass(audio, round(audio.start * RATE)).read_range(audio.start, audio.end, warning_log)

    def hash_content(self, audio: Audio) -> ContentHash:
        """`audio` is the one that was last decoded."""
        if not (audio.time_range and self._pass):
            return audio.hash_content()
        self._pass.content_hash = self._pass.content_hash or audio.hash_content()
        return replace(self._pass.content_hash, time_range=audio.time_range)

    def _select_pass(self, audio: Audio, start_index: int) -> _DecodingPass:
        whole_audio = replace(audio, start=0.0, end=None)
        if not (self._pass and self._pass.audio == whole_audio and self._pass.offset <= start_index):
            self._pass = _DecodingPass(whole_audio)
        return self._pass


class _DecodingPass:
    def __init__(self, audio: Audio) -> None:
        self.audio = audio
        self.content_hash: ContentHash | None = None
        self.offset = 0  # The index of the first retained sample.
        self._warning_log = WarningLog()
        self._decoder = decode(audio, self._warning_log)
        self._retained_blocks: deque[Array] = deque()
        self._retained_sample_count = 0
        self._error: AudioError | OSError | None = None

    def read_range(self, start: float, end: float | None, warning_log: WarningLog | None) -> Iterator[Array]:
        yield from cut_time_range(self._iter_blocks(), start, end, self.offset)
        if warning_log:
            warning_log.copy_range(self._warning_log, start, end)

    def _iter_blocks(self) -> Iterator[Array]:
        yield from list(self._retained_blocks)
        if self._error:
            raise self._error
        try:
            for block in self._decoder:
                self._retain_block(block)
                yield block
        except (AudioError, OSError) as error:
            self._error = error  # The decoder is finished, so later ranges would otherwise see a shorter file.
            raise

    def _retain_block(self, block: Array) -> None:
        while (
            self._retained_blocks and self._retained_sample_count - len(self._retained_blocks[0]) >= _RETAINED_SAMPLES
        ):
            dropped_count = len(self._retained_blocks.popleft())
            self.offset += dropped_count
            self._retained_sample_count -= dropped_count
        self._retained_blocks.append(block)
        self._retained_sample_count += len(block)
