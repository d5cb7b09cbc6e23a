"""The bi-invariant mean of a Lie group."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.learning._base.checks import with_weight
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.manifolds import LieGroup
from geodesica.manifolds.arrays import positive_integer, positive_number
from geodesica.manifolds.motions import MotionGroup
from geodesica.manifolds.rigid import RigidGroup
from geodesica.metrics import LeftInvariant, RiemannianMetric
from geodesica.metrics.core.means.search import TOLERANCE
from geodesica.metrics.core.means.subsample import subsample

_STARTS, _JACOBIAN_SAMPLES, _STALLED = 32, 256, 3


class GroupMean(MetricEstimator):
    """The bi-invariant mean on a Lie group, also called the exponential barycenter or the Cartan mean.

    It is the element m at which the twists `group_log(m⁻¹ ∘ x)` of the samples average to zero. It needs no metric, and
    follows the samples under composition on either side and under inversion.

    Args:
        group: A `LieGroup` such as `SE3()`, or a metric on one, of which only the group is used.
        tol: The search ends when each coordinate of the mean twist is at most this times its RMS, or is down to
            rounding.
        max_iter: The largest number of passes over the samples.

    Attributes:
        mean_: The mean, of shape point_shape.
        covariance_: The covariance (dim, dim) of the body-frame twists, with divisor N.
        n_iter_: The number of passes made.
        converged_: Whether the mean was reached. If not, `fit` gives a `ConvergenceWarning`.

    References:
        Pennec and Arsigny (2013). Exponential barycenters of the canonical Cartan connection and invariant means on Lie
        groups. Matrix Information Geometry, Springer.

    Examples:
        The mean of two poses lies half way along the screw motion between them.

        >>> import numpy as np
        >>> from geodesica.learning import GroupMean
        >>> from geodesica.manifolds import SE3, from_rotvec, make_pose
        >>> poses = [np.eye(4), make_pose(from_rotvec([0, 0, np.pi / 2]), [2, 0, 0])]
        >>> GroupMean(SE3()).fit(poses).mean_[:2, 3].round(3).tolist()
        [1.0, -0.414]
    """

    metric_: LeftInvariant

    def __init__(self, group: LieGroup | RiemannianMetric, *, tol: float = TOLERANCE, max_iter: int = 100) -> None:
        self.group = group
        self.tol = tol
        self.max_iter = max_iter

    @property
    def metric(self) -> LeftInvariant:  # type: ignore[override]
        """A left-invariant metric on the group, which serves only to check the samples and to start the search."""
        group = self.group.manifold if isinstance(self.group, RiemannianMetric) else self.group
        if not isinstance(group, LieGroup):
            raise ValueError(f"GroupMean needs a Lie group such as SE3(), not {group!r}. Else use FrechetMean.")
        return LeftInvariant(group)

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the mean of the group elements.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        points, weights = self._valid_fit_input(X, sample_weight)
        group, tol = self.metric_.manifold, positive_number(self.tol, "tol")
        weights, points = with_weight(weights, points)
        # Seen from the start, the samples have lost their far origin, and the rounding that comes with it.
        origin = self._start(group, points, weights)
        nearby, mean = group.compose(group.inverse(origin), points), np.asarray(group.identity, float)
        rounding, record, stalls = 1e-13 * abs(nearby).max(), np.full(group.dim, np.inf), 0
        for passes in range(1, positive_integer(self.max_iter, "max_iter") + 1):
            twists = group.group_log(group.compose(group.inverse(mean), nearby) if passes > 1 else nearby)
            pull, sizes = weights @ twists, np.sqrt(weights @ twists**2)
            if not np.isfinite(pull).all():
                raise ValueError("Some samples have no group_log from the others, so there is no mean. Leave them out.")
            unsolved = abs(pull) > tol * sizes
            stalls = 0 if (unsolved & (abs(pull) < 0.5 * record)).any() else stalls + 1
            record = np.minimum(record, abs(pull))
            self.converged_ = not (unsolved & (abs(pull) > (rounding if stalls >= _STALLED else 0))).any()
            if self.converged_:
                break
            mean = group.compose(mean, group.group_exp(_newton_step(group, twists, weights, pull, sizes)))
        else:
            message = f"The group mean did not converge in {passes} passes. Widely spread samples may have none."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.n_iter_ = passes
        self.mean_, self.covariance_ = group.compose(origin, mean), symmetric_part((twists.T * weights) @ twists)
        return self

    def _start(self, group: LieGroup, points: Array, weights: Array) -> Array:
        """Spread samples have several Cartan means. Begin where the turning, by Killing's invariant form, is least."""
        if isinstance(group, RigidGroup | MotionGroup):
            return self.metric_.mean(points, weights)
        few, shares = subsample(points[:, None], weights[:, None], _JACOBIAN_SAMPLES)
        candidates = subsample(few, shares, _STARTS)[0][:, 0]
        brackets = group.ad(np.eye(group.dim))
        twists = group.group_log(group.compose(group.inverse(candidates), few))
        turning = abs(np.vecdot(twists @ np.einsum("aij,bji->ab", brackets, brackets), twists))
        return candidates[np.nan_to_num((shares * turning).sum(axis=0), nan=np.inf).argmin()]


def _newton_step(group: LieGroup, twists: Array, weights: Array, pull: Array, sizes: Array) -> Array:
    """Only the even part of the derivative of `group_log` is kept: the odd part averages to zero at the mean."""
    few, shares = subsample(twists[:, None], weights[:, None], _JACOBIAN_SAMPLES)
    even = np.linalg.inv(group.right_jacobian(few[:, 0])) - 0.5 * group.ad(few[:, 0])
    derivative = (shares[..., None] * even).sum(axis=0) + 1e-12 * np.eye(group.dim)
    units = np.where(sizes > 0, sizes, 1.0)
    return units * np.linalg.solve(derivative * units / units[:, None], pull / units)
