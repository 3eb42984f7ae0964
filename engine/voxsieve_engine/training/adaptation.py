"""Unsupervised domain adaptation of a back end."""

from functools import partial
from typing import Literal

import numpy as np
from msgspec.structs import replace
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from voxsieve_engine.common.arrays import Array, compute_symmetric_power, normalize_length
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.backend import Affine, Backend, DomainTransforms, apply_transforms
from voxsieve_engine.training.backend import fit_backend, fit_calibrated_backend
from voxsieve_engine.training.domains import compute_domain_covariance

Method = Literal["coral", "wcc"]

MIN_RECORDINGS = 100
_CLUSTERING_SAMPLE_SIZE = 4000
_SAME_SPEAKER_COSINE = 0.25


def adapt_backend(model: Model, current_backend: Backend, voiceprints: Voiceprints, method: Method) -> Backend:
    """Return a replacement for `current_backend`. It derives from `model.backend`, so adaptations do not accumulate."""
    if current_backend.has_user_calibration:
        # The calibration is invalid for adapted scores, and its labelled voiceprints are not stored for refitting it.
        raise ModelError(
            "adapting would discard the calibration from `calibrate`; run `adapt --undo`, `adapt`, then `calibrate` "
            "(after several calibrations, or with a calibrated model file, replace `adapt --undo` with "
            "`reindex --scoring-from UNCALIBRATED_MODEL`)"
        )
    bands = [band for band in (False, True) if np.count_nonzero(voiceprints.narrowband == band) >= MIN_RECORDINGS]
    if not bands:
        raise ModelError(
            f"adaptation needs {MIN_RECORDINGS} recordings of one bandwidth, and has {len(voiceprints)} in all"
        )
    return _apply_wcc(model, voiceprints) if method == "wcc" else _apply_coral(model, voiceprints, bands)


def _apply_wcc(model: Model, voiceprints: Voiceprints) -> Backend:
    """Ma and others' eq. 5: count the differences between domains as within-speaker, then retrain what follows LDA."""
    backend = model.backend
    vectors = apply_transforms(voiceprints, backend.transforms, backend.denoiser)
    speaker_count = estimate_speaker_count(backend, voiceprints)
    if not model.training:
        # There is no LDA to redo. Damp the same directions, against the data's average variance.
        correction = compute_domain_covariance(vectors, None, speaker_count) / vectors.var(axis=0).mean()
        damping = compute_symmetric_power(np.eye(model.dim) + correction, -0.5).astype("f")
        return replace(Backend.create_identity(model.dim), projection=Affine(damping, -vectors.mean(axis=0) @ damping))
    data = model.training.draw_sample()
    training_vectors = apply_transforms(
        data.voiceprints[~data.voiceprints.narrowband | data.voiceprints.narrowband.all()],
        backend.transforms,
        backend.denoiser,
    )
    correction = compute_domain_covariance(vectors, training_vectors, speaker_count)
    # The correction acts only through the dimensions that LDA drops.
    dim = min(backend.dim, model.dim * 9 // 10)
    return fit_calibrated_backend(
        data,
        partial(fit_backend, transforms=backend.transforms, dim=dim, correction=correction, denoiser=backend.denoiser),
    )


def _apply_coral(model: Model, voiceprints: Voiceprints, bands: list[bool]) -> Backend:
    """CORAL, applied to the new audio so that it looks like the training audio, one bandwidth at a time.

    Doing it this way round leaves the other bandwidth alone, so wideband enrolments still suit telephone queries.
    """
    backend, transforms = model.backend, list(model.backend.transforms)
    data = model.training.draw_sample() if model.training else None
    for band in bands:
        band_voiceprints = voiceprints[voiceprints.narrowband == band]
        previous = model.backend.transforms[band]
        reference = None
        if data:
            by_band = [
                data.voiceprints[data.voiceprints.narrowband == is_narrowband] for is_narrowband in (False, True)
            ]
            # A trained transform expects its band's vectors. Without one, the back end expects the dominant band.
            expected = band if previous else int(len(by_band[1]) > 2 * len(by_band[0]))
            reference = by_band[expected].embeddings
            if band and not expected and len(by_band[1]) >= MIN_RECORDINGS:
                # Narrowband scores are about to change, so recalibrate on the simulated telephone data, transformed the
                # same way.
                simulated = (
                    None,
                    _fit_coral_transform(by_band[1].embeddings, reference, estimate_speaker_count(backend, by_band[1])),
                )
                backend = fit_calibrated_backend(
                    data, partial(fit_backend, transforms=simulated, dim=backend.dim, denoiser=backend.denoiser)
                )
        alignment = _fit_coral_transform(
            band_voiceprints.embeddings, reference, estimate_speaker_count(model.backend, band_voiceprints)
        )
        transforms[band] = alignment.compose(previous) if previous else alignment
    result: DomainTransforms = transforms[0], transforms[1]
    return replace(
        backend, transforms=result, calibrations=backend.calibrations if data else {}, is_user_calibrated=False
    )


def _fit_coral_transform(vectors: Array, reference: Array | None, speaker_count: float) -> Affine:
    """Without a reference, the target is zero mean and isotropic covariance."""
    dim, covariance = vectors.shape[1], np.cov(vectors.T)
    target = np.eye(dim) * np.trace(covariance) / dim if reference is None else np.cov(reference.T)
    # With few speakers the covariance is mostly between-speaker, which matching would remove, so shrink it.
    data_weight = speaker_count**2 / (speaker_count**2 + dim**2)
    floor = np.eye(dim) * np.trace(target) / dim
    matrix = compute_symmetric_power(
        data_weight * covariance + (1 - data_weight) * target + floor, -0.5
    ) @ compute_symmetric_power(target + floor, 0.5)
    offset = (0 if reference is None else reference.mean(axis=0)) - vectors.mean(axis=0) @ matrix
    return Affine(matrix.astype("f"), offset.astype("f"))


def estimate_speaker_count(backend: Backend, voiceprints: Voiceprints) -> float:
    """The effective number of speakers: the inverse Simpson index of the recordings' cluster sizes."""
    sample = voiceprints[np.random.default_rng(0).permutation(len(voiceprints))[:_CLUSTERING_SAMPLE_SIZE]]
    vectors = backend.projection(apply_transforms(sample, backend.transforms, backend.denoiser))
    directions = normalize_length(vectors - vectors.mean(axis=0)).astype(float)
    distances = squareform((1 - directions @ directions.T).clip(0), checks=False)
    sizes = np.bincount(fcluster(linkage(distances, "average"), 1 - _SAME_SPEAKER_COSINE, "distance"))
    return float(sizes.sum() ** 2 / np.square(sizes).sum())
