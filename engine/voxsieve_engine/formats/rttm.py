"""RTTM, whose fields are separated by spaces."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

_TIME_RANGE = re.compile(r"#t=[\d.,e+-]+$")


def assign_file_ids(paths: Sequence[str]) -> list[str]:
    """A distinct id for each of `paths`: its stem or, where stems collide, its directories and stem."""
    parsed = [PurePath(_TIME_RANGE.sub("", path)) for path in paths]
    stem_counts = Counter(path.stem for path in parsed)
    return assign_labels(
        [
            path.stem if stem_counts[path.stem] == 1 else "_".join([*path.parent.parts[bool(path.anchor) :], path.stem])
            for path in parsed
        ]
    )


def assign_labels(names: Sequence[str]) -> list[str]:
    """Replace whitespace and unprintable characters by `_`, and append `-2`, `-3` and so on to repeats."""
    labels = ["".join(c if c.isprintable() and c != " " else "_" for c in name) or "_" for name in names]
    reserved = set(labels)
    suffixes: dict[str, itertools.count[int]] = {}
    for index, label in enumerate(labels):
        if label in suffixes:
            labels[index] = next(unique for n in suffixes[label] if (unique := f"{label}-{n}") not in reserved)
        else:
            suffixes[label] = itertools.count(2)
    return labels


def format_turn(file_id: str, channel: int | None, start: float, end: float, label: str) -> str:
    """One line. `file_id` is from `assign_file_ids`, and `label` from `assign_labels`."""
    return f"SPEAKER {file_id} {channel or 1} {start:.2f} {end - start:.2f} <NA> <NA> {label} <NA> <NA>\n"
