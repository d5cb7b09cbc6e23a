"""Clustering by the modes of the density."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.learning._base.checks import with_weight
from geodesica.learning._base.label_means import means_of_groups
from geodesica.learning._base.nearest import distance, label_and_distance, nearest_centre
from geodesica.learning.cluster.base import CentreClusters, warn_unless_at_rest
from geodesica.manifolds.arrays import positive_integer, positive_number
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.logs import distances_not_finite
from geodesica.metrics.core.means.search import TOLERANCE
from geodesica.metrics.core.means.subsample import spread_evenly, subsample
from geodesica.metrics.names import MetricLike

_QUANTILE, _REST = 0.3, 1e-3  # scikit-learn's: the share of samples within a bandwidth, and the move that is none
_SEEDS, _ROUNDS = 1000, 32
_FEW, _MANY = 4096, 8192  # the size of the subsample on which seeds climb first, and the samples that call for one
_TOGETHER = 0.1  # of the bandwidth: among many samples, seeds so close have nearly the same neighbours
_ENTRIES = 2**22  # of the samples, times the centres that are moved at once


class MeanShift(CentreClusters):
    """Mean shift clustering, which finds the modes of the density without being told their number.

    Each seed moves to the Fréchet mean of the samples within `bandwidth`, until it rests. Of modes within a bandwidth
    of each other, the one with most weight around it is kept, as in scikit-learn. With more than 8,192 samples, the
    default seeds climb on a subsample first, and those that meet go on as one.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        bandwidth: The radius of the flat kernel, a geodesic distance. None takes the mean, over the samples, of the
            radius that holds 30% of them.
        seeds: Points to start from. None takes the samples or, of more than 1,000, so many and all that those leave
            farther than a bandwidth away.
        cluster_all: If False, samples farther than a bandwidth from every mode get the label −1 in `labels_`.
        max_iter: The largest number of moves of a seed.

    Attributes:
        cluster_centers_: The modes, densest first, of shape (n_clusters, *point_shape).
        labels_: The index of each sample's nearest mode.
        bandwidth_: The bandwidth that was used.
        n_iter_: The number of moves of the seed that made most.
        converged_: Whether all seeds came to rest within `max_iter`.

    References:
        Subbarao and Meer (2009). Nonlinear mean shift over Riemannian manifolds. International Journal of Computer
        Vision 84.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import MeanShift
        >>> tensors = [size * np.eye(3) for size in (1, 1.1, 1.2, 50, 55)]
        >>> MeanShift("affine-invariant", bandwidth=1).fit(tensors).labels_.tolist()
        [0, 0, 0, 1, 1]
    """

    def __init__(
        self,
        metric: MetricLike,
        bandwidth: float | None = None,
        *,
        seeds: ArrayLike | None = None,
        cluster_all: bool = True,
        max_iter: int = 300,
    ) -> None:
        self.metric = metric
        self.bandwidth = bandwidth
        self.seeds = seeds
        self.cluster_all = cluster_all
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the modes, and cluster the samples around them.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        everything, weights = self._valid_fit_input(X, sample_weight)
        weights, points = with_weight(weights, everything)
        metric, max_iter = self.metric_, positive_integer(self.max_iter, "max_iter")
        if self.bandwidth is None:
            radius = _usual_radius(metric, points, weights)
        else:
            radius = positive_number(self.bandwidth, "bandwidth")
        seeds, together = self._seeds(points, radius), 0.0
        if self.seeds is None and len(points) > _MANY:
            # The seeds join the subsample, which might miss a small, far cluster.
            few, shares = _few(points, weights)
            few, shares = np.concatenate([few, seeds]), np.append(shares, np.full(len(seeds), 1 / len(points)))
            together = _TOGETHER * radius
            seeds = _apart(metric, _climb(metric, few, shares, seeds, radius, max_iter, together)[0], together)
        modes, self.n_iter_, self.converged_ = _climb(metric, points, weights, seeds, radius, max_iter, together)
        modes = _apart(metric, modes, radius)
        self.cluster_centers_, self.bandwidth_ = _shifted(metric, points, weights, modes, radius, TOLERANCE)[1], radius
        self._n_features_out = len(self.cluster_centers_)
        labels, lengths = nearest_centre(metric, everything, self.cluster_centers_, label_and_distance)
        self.labels_ = labels if self.cluster_all else np.where(lengths <= radius, labels, -1)
        warn_unless_at_rest(self.converged_, max_iter)
        return self

    def _seeds(self, points: Array, radius: float) -> Array:
        if self.seeds is None:
            if len(points) <= _SEEDS:
                return points
            seeds = points[spread_evenly(len(points), _SEEDS)]
            for first in range(min(_ROUNDS, len(seeds))):  # most samples are near one of the first few seeds
                points = points[nearest_centre(self.metric_, points, seeds[first::_ROUNDS], distance)[0] > radius]
            return np.concatenate([seeds, points])
        seeds = self.metric_.manifold.validate_samples(self.seeds, "seeds")
        if not (near := nearest_centre(self.metric_, seeds, points, distance)[0] <= radius).any():
            raise ValueError(f"No sample is within bandwidth={radius:.3g} of any seed. Raise it, or give other seeds.")
        return seeds[near]


def _distances(metric: RiemannianMetric, centres: Array, points: Array) -> Iterator[tuple[slice, Array]]:
    for rows in spans(len(centres), _ENTRIES // points.size):
        if not np.isfinite((block := metric.unchecked.pairwise_dist(centres[rows], points)).max()):
            raise distances_not_finite(metric)
        yield rows, block


def _usual_radius(metric: RiemannianMetric, points: Array, weights: Array) -> float:
    some = spread_evenly(len(points), _SEEDS)
    others, shares = _few(points, weights) if len(points) > _MANY else (points, weights)
    radii = [
        np.quantile(block, _QUANTILE - 1e-12, axis=1, weights=shares, method="inverted_cdf")
        for _, block in _distances(metric, points[some], others)
    ]
    return float(np.average(np.concatenate(radii), weights=weights[some]))


def _few(points: Array, weights: Array) -> tuple[Array, Array]:
    return subsample(points[:, None], weights[:, None], _FEW)[0][:, 0], np.full(_FEW, 1 / _FEW)


def _climb(
    metric: RiemannianMetric, points: Array, weights: Array, seeds: Array, radius: float, max_iter: int, together: float
) -> tuple[Array, int, bool]:
    """Where the seeds end, densest first, the most moves, and whether all rest. Those `together` go on as one."""
    moving, rested, n_iter = seeds, [], 0
    while len(moving) and n_iter < max_iter:
        starts, ends, masses, variances = _shifted(metric, points, weights, moving, radius, _REST)
        n_iter += 1
        going = metric.unchecked.squared_dist(starts, ends) > (_REST * radius) ** 2
        going &= radius > 0
        done, moving = ~going | (n_iter == max_iter), ends[going]
        rested.append((ends[done], masses[done], variances[done]))
        if together:
            moving = _apart(metric, moving[np.argsort(-masses[going], kind="stable")], together)
    modes, masses, variances = map(np.concatenate, zip(*rested, strict=True))
    return modes[np.lexsort((variances, -masses.round(12)))], n_iter, not len(moving)


def _shifted(
    metric: RiemannianMetric, points: Array, weights: Array, centres: Array, radius: float, tol: float
) -> tuple[Array, ...]:
    """Centres, and the means, weights and variances of their neighbours. Those with the same count once."""
    parts, seen = [], set()
    for rows, block in _distances(metric, centres, points):
        within = block <= np.maximum(radius, block.min(axis=1, keepdims=True))  # a radius may be below the rounding
        new = []
        for row, key in enumerate(map(bytes, np.packbits(within, axis=1))):
            if key not in seen:
                seen.add(key)
                new.append(row)
        if new:
            starts, members = centres[rows][new], [within[row].nonzero()[0] for row in new]
            means, variances = means_of_groups(metric, points, weights, members, starts, tol)
            parts.append((starts, means, within[new] @ weights, variances))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _apart(metric: RiemannianMetric, modes: Array, radius: float) -> Array:
    """Those that are not within `radius` of an earlier one that is kept."""
    kept = []
    while len(modes) > 1:
        kept.append(modes[0].copy())
        modes = modes[1:][metric.unchecked.pairwise_dist(modes[1:], modes[:1])[:, 0] > radius]
    return np.array([*kept, *modes])
