"""Fits the back end to labelled embeddings."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from voxsieve_engine.common.arrays import Array, compute_symmetric_power, diagonalize_jointly, normalize_length
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.scoring.backend import Affine, Backend, DomainTransforms, Scoring, apply_transforms
from voxsieve_engine.scoring.denoiser import Denoiser
from voxsieve_engine.scoring.labelled import LabelledVoiceprints
from voxsieve_engine.scoring.plda import Plda, Scatter, fit_plda
from voxsieve_engine.training.calibration import fit_calibration
from voxsieve_engine.training.examples import FOLD_COUNT

MIN_SPEAKERS = 8
# Added to the within-speaker covariance, as a fraction of each dimension's variance, for unseen session variability.
_UNSEEN_VARIABILITY = 0.1


def fit_narrowband_transform(data: LabelledVoiceprints) -> Affine:
    """Ridge regression from telephone copies to the wideband recordings that they were made from."""
    copies = np.flatnonzero(data.labels["is_copy"] & ~data.labels["for_calibration"])
    copies = copies[~data.voiceprints.narrowband[copies - 1]]
    inputs, targets = (data.voiceprints.embeddings[rows].astype(float) for rows in (copies, copies - 1))
    centred = inputs - inputs.mean(axis=0)
    gram = centred.T @ centred
    matrix = np.linalg.solve(gram + np.diag(np.diag(gram)) * len(gram) / len(inputs) / 10, centred.T @ targets)
    return Affine(matrix.astype("f"), (targets.mean(axis=0) - inputs.mean(axis=0) @ matrix).astype("f"))


def fit_backend(
    data: LabelledVoiceprints,
    transforms: DomainTransforms,
    dim: int,
    correction: Array | None = None,
    denoiser: Denoiser | None = None,
) -> Backend:
    """LDA, WCCN and PLDA, uncalibrated. `correction` is added to LDA's within-speaker covariance (Ma's eq. 5)."""
    # Transformed narrowband vectors are only predictions, and would bias the within-speaker covariance.
    data = data[~data.labels["for_calibration"] & ~(data.voiceprints.narrowband & (transforms[1] is not None))]
    vectors, speakers = apply_transforms(data.voiceprints, transforms, denoiser), data.speakers
    counts = np.unique(speakers, return_counts=True)[1]
    if np.count_nonzero(counts > 1) < MIN_SPEAKERS // 2:
        raise ModelError(f"training needs at least {MIN_SPEAKERS} speakers, most with several recordings of speech")
    scatter = Scatter.from_vectors(vectors, speakers)
    unseen = np.diag(_UNSEEN_VARIABILITY * vectors.var(axis=0, dtype=float) + 1e-9)
    within = scatter.within + unseen
    lda = diagonalize_jointly(scatter.between, within if correction is None else within + correction)[1]
    lda = lda[:, : min(dim, len(counts) - 1)]
    matrix = lda @ compute_symmetric_power(lda.T @ within @ lda, -0.5)
    projection = Affine(matrix.astype("f"), (-scatter.mean @ matrix).astype("f"))
    projected = projection(vectors)
    plda = fit_plda(normalize_length(projected), speakers)
    shrunk = matrix.T @ unseen @ matrix * np.mean(1 / np.square(projected).sum(axis=1))
    return Backend(
        transforms,
        projection,
        Plda.from_scatter(Scatter(plda.mean, plda.between, plda.within + shrunk)),
        {},
        "plda",
        denoiser=denoiser,
    )


def fit_calibrated_backend(data: LabelledVoiceprints, fit: Callable[[LabelledVoiceprints], Backend]) -> Backend:
    """Fit to all speakers, and calibrate by cross-validation, since scores of training speakers are optimistic."""
    folds = data.labels["person"] % FOLD_COUNT
    held_out = [
        (fit(data[folds != fold]), data[(folds == fold) & data.labels["for_calibration"]]) for fold in range(FOLD_COUNT)
    ]
    return calibrate_backend(fit(data), held_out)


def calibrate_backend(backend: Backend, held_out: list[tuple[Backend, LabelledVoiceprints]]) -> Backend:
    """Calibrate each scoring method that the back end has. With too few trials it stays uncalibrated."""
    scorings: list[Scoring] = ["plda", "cosine"] if backend.plda else ["cosine"]
    fitted = {scoring: fit_calibration(held_out, scoring) for scoring in scorings}
    return replace(
        backend, calibrations={scoring: calibration for scoring, calibration in fitted.items() if calibration}
    )
