"""Aligns one track's frames with the container's timestamps, and locates its damage."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import av

from voxsieve_engine.audio.warnings import WarningLog

# Jitter, rounding and encoder delay stay below this, so they never insert or drop a sample.
_TOLERANCE_SECONDS = 0.2
# A longer jump forward is a change of clock, such as a splice of two transport streams.
MAX_GAP_SECONDS = 3600.0
# A longer jump back is a reset: the audio after it is new, and follows the audio before it.
_MAX_OVERLAP_SECONDS = 2.0
# A jump back to this near the start is a reset too. Ogg that was cut marks its preroll so, after the first page.
_MAX_PREROLL_SECONDS = 2.0
# Timestamps that run slower than the samples by more than this are wrong, and no audio is dropped to follow them.
_MAX_DROPPED_FRACTION = 0.01
# A jump is applied once it has lasted this long. One damaged timestamp shifts a Matroska cluster, of up to 5 s.
CONFIRMATION_SECONDS = 6.0
# Ogg's demuxer gives the page after a lost one the lost page's time, so the jump comes up to a page later.
_MAX_JUMP_DELAY_SECONDS = 2.0
_STALL_SECONDS = 0.1
_MAX_HELD_EVENTS = 10_000


@dataclass(frozen=True)
class Loss:
    """Audio that is missing between two frames."""

    seconds: float = 0.0  # Where known.
    untimed_seconds: float = 0.0  # The amount by which the following timestamps are early.


@dataclass(frozen=True)
class SkippedBytes:
    """The demuxer skipped data. That was audio if the timestamps then jump."""


@dataclass(frozen=True)
class Stall:
    """A live track must advance, although it has no frame."""


@dataclass(frozen=True)
class Silence:
    seconds: float


type TrackEvent = av.AudioFrame | Loss | SkippedBytes | Stall


@dataclass(frozen=True)
class TrackClock:
    tick_seconds: float
    origin_seconds: float | None  # The timestamp at which a player shows 0. None for that of the first frame.
    start_seconds: float = 0.0  # The duration of the preceding parts of the file.
    confirmation_seconds: float = CONFIRMATION_SECONDS
    is_gapless: bool = False  # The format cannot express a pause, so every gap is damage.


class Timeline:
    """A frame's drift is its timestamp minus the duration of the output before it."""

    def __init__(self, clock: TrackClock, warning_log: WarningLog) -> None:
        self._clock, self._warning_log = clock, warning_log
        self._position = clock.start_seconds  # The duration of the output.
        self._offset = clock.start_seconds - (clock.origin_seconds or 0.0)  # From a timestamp to a position.
        self._clock_start = clock.start_seconds  # The position of the first frame since the last reset.
        self._has_frames = False
        self._dropped_seconds = 0.0
        self._loss_count, self._loss_start, self._loss_seconds = 0, 0.0, 0.0
        self._skip_position = -float("inf")

    def align_frames(self, events: Iterable[TrackEvent]) -> Iterator[av.AudioFrame | Silence]:
        tick_seconds = self._clock.tick_seconds
        held: list[TrackEvent] = []  # The events since a jump that is not yet confirmed.
        held_seconds = jump = 0.0
        for event in events:
            if not isinstance(event, av.AudioFrame):
                if isinstance(event, Loss):
                    self._offset += event.untimed_seconds
                if held:
                    held.append(event)
                    if isinstance(event, Stall) or len(held) > _MAX_HELD_EVENTS:
                        yield from self._apply_jump(jump, held)
                        held, held_seconds = [], 0.0
                else:
                    yield from self._emit_events([event])
                continue
            pts, seconds = event.pts, event.samples / event.sample_rate
            if pts is None:
                drift = jump if held else 0.0
            else:
                drift = pts * tick_seconds + self._offset - self._position - held_seconds
            if held and (abs(drift - jump) > _TOLERANCE_SECONDS or held_seconds >= self._clock.confirmation_seconds):
                is_outlier = drift >= -_TOLERANCE_SECONDS and (jump < 0 or drift < jump - _TOLERANCE_SECONDS)
                yield from self._apply_jump(0.0 if is_outlier else jump, held)
                held, held_seconds = [], 0.0
                drift = 0.0 if pts is None else pts * tick_seconds + self._offset - self._position
            if held or not -_TOLERANCE_SECONDS <= drift <= _TOLERANCE_SECONDS:
                jump = jump if held else drift
                held.append(event)
                held_seconds += seconds
            elif self._loss_count or not self._has_frames:
                yield from self._emit_events([event])
            else:
                self._position += seconds
                yield event
        if held:
            yield from self._apply_jump(jump, held)
        if self._loss_count and self._loss_seconds > 2 * _TOLERANCE_SECONDS:
            self._warning_log.add_damage(self._loss_start, self._loss_start + self._loss_seconds)
        elif self._loss_count:
            self._warning_log.set_truncation(self._position)

    def _apply_jump(self, jump: float, events: list[TrackEvent]) -> Iterator[av.AudioFrame | Silence]:
        """`events` start with the first frame whose drift is `jump`."""
        has_origin = self._has_frames or self._clock.origin_seconds is not None
        if 0 < jump <= MAX_GAP_SECONDS and has_origin:
            if self._has_frames and self._clock.is_gapless:
                self._warning_log.add_damage(self._position, self._position + jump)
            elif self._position - self._skip_position < _MAX_JUMP_DELAY_SECONDS:
                self._warning_log.add_damage(self._skip_position, self._position + jump)
            self._position += jump
            yield Silence(jump)
        elif self._is_overlap(jump):
            events = self._drop_overlap(-jump, events)
        elif jump:
            if jump > 0 and self._has_frames:
                message = f"the timestamps jump forward by {jump:.0f} s at {self._position:.1f} s"
                self._warning_log.add_omission(f"{message}; later times leave out that gap", self._position)
            self._offset -= jump
            self._clock_start = self._position
        yield from self._emit_events(events)

    def _is_overlap(self, jump: float) -> bool:
        allowance = _MAX_OVERLAP_SECONDS + _MAX_DROPPED_FRACTION * self._position - self._dropped_seconds
        restarts_clock = self._position + jump <= self._clock_start + _MAX_PREROLL_SECONDS
        return 0 < -jump <= min(_MAX_OVERLAP_SECONDS, allowance) and not restarts_clock

    def _drop_overlap(self, overlap_seconds: float, events: list[TrackEvent]) -> list[TrackEvent]:
        remaining, dropped_seconds = list[TrackEvent](), 0.0
        for event in events:
            if isinstance(event, av.AudioFrame) and dropped_seconds < overlap_seconds:
                dropped_seconds += event.samples / event.sample_rate
            else:
                remaining.append(event)
        self._dropped_seconds += dropped_seconds
        self._warning_log.add_damage(self._position - overlap_seconds, self._position)
        return remaining

    def _emit_events(self, events: list[TrackEvent]) -> Iterator[av.AudioFrame | Silence]:
        for event in events:
            match event:
                case av.AudioFrame():
                    # A capture of a stream starts in the middle of a packet.
                    if self._loss_count and (self._has_frames or self._loss_seconds > _TOLERANCE_SECONDS):
                        self._warning_log.add_damage(self._loss_start, self._position)
                    if not self._has_frames:
                        self._has_frames, self._clock_start = True, self._position
                    self._loss_count, self._loss_seconds = 0, 0.0
                    self._position += event.samples / event.sample_rate
                    yield event
                case Loss():
                    self._loss_start = self._loss_start if self._loss_count else self._position
                    self._loss_count += 1
                    self._loss_seconds += event.seconds
                case SkippedBytes():
                    self._skip_position = self._position
                case Stall():
                    self._position += _STALL_SECONDS
                    yield Silence(_STALL_SECONDS)
