"""Calibrates an existing model on a user's labelled recordings."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.common.parallel import map_in_parallel
from voxsieve_engine.common.progress import Progress, ignore_progress
from voxsieve_engine.formats.manifest import ManifestRow
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.backend import Affine, Backend, apply_transforms
from voxsieve_engine.scoring.labelled import LabelledVoiceprints
from voxsieve_engine.training.analysis import embed_examples
from voxsieve_engine.training.backend import calibrate_backend
from voxsieve_engine.training.calibration import MIN_TARGET_PEOPLE
from voxsieve_engine.training.examples import group_by_person
from voxsieve_engine.training.recipe import Recipe

_MAX_PEOPLE = 2000


def recalibrate_backend(
    model: Model, backend: Backend, rows: Sequence[ManifestRow], jobs: int = 1, progress: Progress = ignore_progress
) -> tuple[Backend, list[str]]:
    """Return the calibrated back end, and an error message for each unreadable recording.

    The trials are segments of many lengths, as they are and through a telephone line, so that the result holds
    for queries unlike the recordings given.
    """
    people = sorted(group_by_person(rows), key=lambda person: len(person.rows) < 2)[:_MAX_PEOPLE]
    too_few_error = ModelError(
        f"calibration needs {MIN_TARGET_PEOPLE} speakers with speech from two sessions or recordings"
    )
    if sum(len(person.rows) > 1 for person in people) < MIN_TARGET_PEOPLE:
        raise too_few_error
    on_progress, groups = progress("Analysing audio", len(people)), []
    embed = partial(embed_examples, recipe=Recipe(), model=model, train=False)
    for group in map_in_parallel(embed, [[person] for person in people], jobs):
        groups.append(group)
        on_progress(1)
    examples = LabelledVoiceprints.concatenate([group.examples for group in groups])
    if len(examples.voiceprints) and not backend.projection.offset.any():
        # A pretrained network comes without a mean, and the common component inflates every cosine.
        mean = backend.projection(apply_transforms(examples.voiceprints, backend.transforms)).mean(axis=0)
        backend = replace(backend, projection=Affine(backend.projection.matrix, -mean))
    result = calibrate_backend(backend, [(backend, examples)])
    if not result.calibrations:
        raise too_few_error
    return replace(result, is_user_calibrated=True), [error for group in groups for error in group.errors]
