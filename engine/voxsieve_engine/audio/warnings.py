"""Reports of audio that was lost from a recording that is otherwise usable."""

from dataclasses import dataclass
from typing import Literal

_MAX_SPAN_COUNT, _MAX_OMISSION_COUNT = 14, 5
MAX_WARNING_COUNT = _MAX_SPAN_COUNT + _MAX_OMISSION_COUNT + 1
# Damaged spans closer than this are reported as one.
_MERGE_SECONDS = 1.0


@dataclass(frozen=True)
class AudioWarning:
    code: Literal["damaged_audio", "truncated_audio", "other_voice"]
    message: str
    start: float | None = None  # In seconds. None where unknown.
    end: float | None = None


class WarningLog:
    """Collects at most `MAX_WARNING_COUNT` warnings while one recording is decoded."""

    def __init__(self) -> None:
        self._damaged_spans: list[tuple[float, float]] = []
        self._omissions: list[AudioWarning] = []
        self._truncation: AudioWarning | None = None

    def add_damage(self, start: float, end: float) -> None:
        spans: list[tuple[float, float]] = []
        for span in sorted([*self._damaged_spans, (start, end)]):
            if spans and span[0] - spans[-1][1] < _MERGE_SECONDS:
                spans[-1] = spans[-1][0], max(spans[-1][1], span[1])
            else:
                spans.append(span)
        if len(spans) > _MAX_SPAN_COUNT:  # Merge the closest pair, so that all damage stays inside a reported span.
            index = min(range(len(spans) - 1), key=lambda index: spans[index + 1][0] - spans[index][1])
            spans[index : index + 2] = [(spans[index][0], spans[index + 1][1])]
        self._damaged_spans = spans

    def add_omission(self, message: str, start: float | None = None) -> None:
        """Report a track or a timestamp that was ignored."""
        warning = AudioWarning("damaged_audio", message, start and round(start, 2))
        if len(self._omissions) < _MAX_OMISSION_COUNT and warning not in self._omissions:
            self._omissions.append(warning)

    def set_truncation(self, decoded_seconds: float, declared_seconds: float | None = None) -> None:
        message = f"the file is truncated: its audio ends at {decoded_seconds:.1f} s"
        if declared_seconds is not None:
            message += f", and its header declares {declared_seconds:.1f} s"
            declared_seconds = round(declared_seconds, 2)
        self._truncation = AudioWarning("truncated_audio", message, round(decoded_seconds, 2), declared_seconds)

    def copy_range(self, source: WarningLog, start: float, end: float | None) -> None:
        """Add the warnings of `source` that concern the audio from `start` to `end` seconds."""
        for damage_start, damage_end in source._damaged_spans:
            if damage_end >= start and (end is None or damage_start <= end):
                self.add_damage(damage_start, damage_end)
        if end is None:
            self._truncation = source._truncation

    def get_warnings(self) -> tuple[AudioWarning, ...]:
        warnings = self._omissions + [_describe_damage(start, end) for start, end in self._damaged_spans]
        return (*warnings, self._truncation) if self._truncation else tuple(warnings)


def _describe_damage(start: float, end: float) -> AudioWarning:
    location = f"at {start:.1f} s" if f"{start:.1f}" == f"{end:.1f}" else f"between {start:.1f} s and {end:.1f} s"
    message = f"the audio is damaged {location}; the damaged packets were not analysed"
    return AudioWarning("damaged_audio", message, round(start, 2), round(end, 2))
