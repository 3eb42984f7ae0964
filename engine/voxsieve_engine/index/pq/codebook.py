"""A product quantiser that allocates bits to minimise the error in scores.

Rows are weighted by the queries' second moment and rotated to principal axes. Under PLDA these differ a hundredfold
in variance, and the bias is among the first. Reverse water-filling then allocates bits to the axes, and adjacent axes
are grouped into four-bit codes.

One more code quantises the row's residual norm. The row's estimate is boosted in proportion, so that the scan does not
miss rows with a large quantisation error, such as recordings from another domain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voxsieve_engine.common.arrays import Array, compute_symmetric_power
from voxsieve_engine.index.pq.gallery import Quantizer
from voxsieve_engine.index.pq.lloyd import fit_lloyd

LEVEL_COUNT = 16
_CODE_BITS = 4
_MAX_CODES = 64  # With more, each would get too few of the 255 steps of a row's 8-bit estimate.
# The fraction of score variance that an ideal quantiser would lose. Less means a longer scan; more, a longer re-rank.
# It rises with the gallery's size, because the scan grows faster than the re-rank.
_GALLERY_SIZES, _DISTORTIONS = (1e4, 1e5, 1e6, 1e7), (0.04, 0.08, 0.085, 0.13)
_VARIANCE_FLOOR = 1e-6
RESIDUAL_NORM_LEVELS = np.geomspace(0.6, 2.4, LEVEL_COUNT)  # As multiples of the median row's.
_BOOST_STANDARD_ERRORS = 3.5  # The boost, in standard errors of the estimate.


@dataclass(frozen=True)
class Codebook:
    mean: Array
    to_axes: Array  # For rows, which get a variance of 1 on each axis.
    from_axes: Array  # For queries: q·(row − mean) = (q @ from_axes)·((row − mean) @ to_axes).
    # Each axis's standard deviation in the score. Codes and centroids are for the axes multiplied by this.
    axis_scales: Array
    bounds: Array  # Code c covers the axes from bounds[c] to bounds[c + 1].
    centroids: Array  # (coded axes, LEVELS)
    median_residual_norm: float

    @property
    def code_byte_count(self) -> int:
        """Two codes share a byte, and the last code is the residual norm."""
        return len(self.bounds) // 2

    @cached_property
    def quantizer(self) -> Quantizer:
        boost_ratio = _BOOST_STANDARD_ERRORS * self.median_residual_norm / float(np.linalg.norm(self.axis_scales))
        return Quantizer(self.bounds, self.centroids / self.axis_scales[: len(self.centroids), None], boost_ratio)

    def encode_residual_norms(self, residual_norms: Array) -> Array:
        return np.sqrt(RESIDUAL_NORM_LEVELS[1:] * RESIDUAL_NORM_LEVELS[:-1]).searchsorted(
            residual_norms / self.median_residual_norm
        )

    @classmethod
    def fit(cls, rows: Array, query_moment: Array, gallery_size: int) -> Codebook:
        """`rows` are a sample of the gallery."""
        mean = rows.mean(axis=0)
        # Neither floor changes the codes. They keep a later outlier on an unused axis from getting a small residual.
        query_moment = query_moment + _VARIANCE_FLOOR * np.trace(query_moment) * np.eye(len(mean))
        weighting = compute_symmetric_power(query_moment, 0.5)
        variances, axes = np.linalg.eigh(weighting @ np.cov(rows.T) @ weighting)
        variances, axes = variances[::-1].clip(_VARIANCE_FLOOR * variances[-1] + 1e-20), axes[:, ::-1]
        distortion = float(np.interp(np.log(gallery_size), np.log(_GALLERY_SIZES), _DISTORTIONS))
        bounds, axis_scales = _group_axes(variances, distortion), np.sqrt(variances).astype("f")
        to_axes = (weighting @ axes / axis_scales).astype("f")
        *groups, uncoded = np.split((rows - mean) @ to_axes * axis_scales, bounds[1:], axis=1)
        fits = [_fit_levels(np.ascontiguousarray(group)) for group in groups]
        centroids = np.ascontiguousarray(np.hstack([group_centroids for group_centroids, _ in fits]).T)
        residual_norms = np.sqrt(sum(squared_errors for _, squared_errors in fits) + np.square(uncoded).sum(axis=1))
        from_axes = (np.linalg.solve(weighting, axes) * axis_scales).astype("f")
        return cls(mean, to_axes, from_axes, axis_scales, bounds, centroids, float(np.median(residual_norms)) + 1e-20)


def _group_axes(variances: Array, distortion: float) -> Array:
    levels = np.geomspace(variances[0] * 1e-8, variances[0], 400)
    losses = np.minimum(variances, levels[:, None]).sum(axis=1) / variances.sum()
    bits = (0.5 * np.log2(variances / levels[:, None])).clip(0, _CODE_BITS)
    lowest_level = np.flatnonzero(bits.sum(axis=1) <= _CODE_BITS * _MAX_CODES)[0]
    cumulative_bits = np.cumsum(bits[max(lowest_level, int(losses.searchsorted(distortion)) - 1)])
    code_count = 2 * max(1, round(cumulative_bits[-1] / _CODE_BITS / 2)) - 1
    ends = (
        np.abs(cumulative_bits - cumulative_bits[-1] * np.arange(1, code_count + 1)[:, None] / code_count).argmin(
            axis=1
        )
        + 1
    )
    return np.concatenate([[0], ends])


def _fit_levels(points: Array) -> tuple[Array, Array]:
    """Return the centroids, and each point's squared distance from its centroid."""
    centroids, labels = fit_lloyd(points, points[np.random.default_rng(0).choice(len(points), LEVEL_COUNT)], 12)
    return centroids, np.square(points - centroids[labels]).sum(axis=1)
