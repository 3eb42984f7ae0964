"""Progress callbacks for long-running jobs."""

from collections.abc import Callable

# Takes a task's name and total step count, and returns a callback that takes each increment of completed steps.
Progress = Callable[[str, int | None], Callable[[int], object]]


def ignore_progress(name: str, total: int | None) -> Callable[[int], object]:
    return lambda step_count: None
