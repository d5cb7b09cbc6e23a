"""A rigid transform, and how wrong it may be."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.registration.rigid_fit import recentre
from geodesica._typing import Array
from geodesica.learning.inference.propagation import check_covariance
from geodesica.manifolds import SE3
from geodesica.manifolds.arrays import as_finite
from geodesica.registration.motions import motion_jacobians, turned_covariance

_SE3 = SE3()
_EPS = float(np.finfo(float).eps)


class NoMatchError(ValueError):
    """Raised when a registration of clouds, by features or by a warp finds nothing that the inputs have in common."""


class NotUniqueError(ValueError):
    """The common part does not fix all six degrees of freedom."""


@dataclass(frozen=True, eq=False)
class Registration:
    """A rigid transform from source to target, with its covariance.

    A point p of the source lies at R·p + t in the target, for the rotation R = `transform[:3, :3]` and the translation
    t = `transform[:3, 3]`. Angles are in radians, and lengths are in the unit of the data. To test or chain a result
    from another program, wrap it as `Registration(transform, covariance)`.

    Examples:
        With an error of 0.01 rad about each axis, the target registration error grows away from the origin.

        >>> import numpy as np
        >>> from geodesica.registration import Registration
        >>> result = Registration(np.eye(4), np.diag([0.01] * 3 + [0.5] * 3) ** 2)
        >>> result.target_error([[0, 0, 0], [0, 0, 100]]).round(2)
        array([0.87, 1.66])

    References:
        Pennec and Thirion (1997). A framework for uncertainty and validation of 3D registration methods based on points
        and frames. International Journal of Computer Vision 25(3).
    """

    transform: Array
    """(4, 4), the homogeneous matrix that maps positions in the source to positions in the target."""
    covariance: Array
    """(6, 6), the covariance of the twist ξ for which the true transform is `transform @ exp(ξ)`.

    The order is rotation x, y, z in radians, and then translation x, y, z in the data's unit of length, both along the
    source's axes and about its origin. This is the convention of GTSAM's `Pose3`. ROS and g2o put translation first.
    """
    dof: float = math.inf
    """The degrees of freedom with which the size of the covariance was estimated. Infinite if it was known."""
    residuals: Array | None = None
    """For each pair, the target minus the transformed source, along the target's axes.

    The shape is (N, 3) for points, and (N, 6) for frames, with the rotation in radians first. It is None for images.
    """
    inliers: Array | None = None
    """(N,), true for the pairs that the fit used. It is None for images."""
    centre: Array | None = None
    """(3,), a point amid the data, in the source's coordinates."""
    centred_covariance: Array | None = None
    """(6, 6), `covariance_about(centre)`. For data far from the origin, `covariance` loses this to rounding."""
    alternative: Array | None = None
    """(4, 4), a second transform that fits nearly as well, or None. The covariance does not cover it."""

    @classmethod
    def about(
        cls, centre: ArrayLike, transform: Array, covariance: ArrayLike, dof: float = math.inf, **details: Any
    ) -> Self:
        """Build a registration from a covariance whose rotations are about a given point.

        Args:
            centre: (3,), that point, in the source's coordinates.
            transform: (4, 4), from source to target.
            covariance: (6, 6), of a rotation about `centre` in radians and then a translation, along the source's axes.
            dof: The degrees of freedom with which the size of the covariance was estimated, or infinity if it is known.
            **details: Other fields of the result, such as `residuals`.

        Returns:
            A registration whose `covariance` refers to the source's origin, as usual.
        """
        point, centred = np.asarray(centre, float), np.asarray(covariance, float)
        if point.shape != (3,) or centred.shape != (6, 6):
            raise ValueError(f"Expected a centre (3,) and a covariance (6, 6), not {point.shape} and {centred.shape}.")
        return cls(transform, recentre(centred, -point), dof, centre=point, centred_covariance=centred, **details)

    @property
    def sigma_rot(self) -> float:
        """The RMS error of the rotation, in radians."""
        return math.sqrt(self.covariance[:3, :3].trace())

    @property
    def sigma_trans(self) -> float:
        """The RMS error at the source's origin, in units of length. `target_error` gives it at any other point."""
        return math.sqrt(self.covariance[3:, 3:].trace())

    def covariance_about(self, point: ArrayLike) -> Array:
        """The covariance of the transform, with rotations about a given point instead of the origin.

        Args:
            point: (3,), in the source's coordinates.

        Returns:
            (6, 6), rotation in radians and then translation, along the source's axes.
        """
        centre, covariance = self._centred()
        return recentre(covariance, as_finite(point, "point", (3,)).reshape(3) - centre)

    def squared_mahalanobis(self, transform: ArrayLike) -> Array:
        """The squared Mahalanobis distance μ² from this transform to others.

        Args:
            transform: (..., 4, 4), from source to target.

        Returns:
            (...). At the true transform it follows χ² with 6 degrees of freedom, or 6·F(6, `dof`) if `dof` is finite.
        """
        centre, covariance = self._centred()
        others, own = _SE3.validate(transform, "transform"), _SE3.validate(self.transform)
        motions = np.zeros(others.shape) + _SE3.identity
        motions[..., :3, :3] = own[:3, :3].T @ others[..., :3, :3]
        motions[..., :3, 3] = (others - own)[..., :3, :] @ np.append(centre, 1.0) @ own[:3, :3]
        # Rounding is the least error there can be, so an exact fit still has a distribution.
        reach = max(abs(centre).max(), abs(own[:3, 3]).max(), 1e-100)
        covariance = covariance + np.diag(np.repeat([8 * _EPS, 8 * _EPS * reach], 3) ** 2)
        scales = np.sqrt(covariance.diagonal())
        variances, axes = np.linalg.eigh(covariance / scales / scales[:, None])
        return ((_SE3.group_log(motions) / scales @ axes) ** 2 / np.maximum(variances, _EPS)).sum(axis=-1)

    def pvalue(self, transform: ArrayLike) -> Array:
        """Test the hypothesis that a given transform is the true one.

        Args:
            transform: (..., 4, 4), from source to target.

        Returns:
            (...), the p-values of `squared_mahalanobis`. Those above 0.05 lie in the 95% confidence region.
        """
        return chance_of_more(self.squared_mahalanobis(transform), self.dof)

    def target_covariance(self, points: ArrayLike) -> Array:
        """The covariance of transformed points, which gives their error ellipsoids.

        Args:
            points: (..., 3), in the source's coordinates.

        Returns:
            (..., 3, 3), along the target's axes, in squared units of length.
        """
        centre, covariance = self._centred()
        arms = as_finite(points, "points", (3,)) - centre
        # It is quadratic in the arm, so one matrix product serves all points.
        slopes = self._rotation() @ motion_jacobians(np.eye(4, 3))
        slopes[:3] -= slopes[3]
        terms = (slopes[:, None] @ covariance @ slopes.mT).reshape(16, 3, 3)
        places = np.concatenate([arms, np.ones((*arms.shape[:-1], 1))], axis=-1)
        products = (places[..., None] * places[..., None, :]).reshape(-1, 16)
        return (products @ symmetric_part(terms).reshape(16, 9)).reshape(*arms.shape, 3)

    def target_error(self, points: ArrayLike) -> Array:
        """The predicted target registration error (TRE) at some points.

        Args:
            points: (..., 3), in the source's coordinates.

        Returns:
            (...), the RMS distance between each transformed point and its true position, in units of length.
        """
        centre, covariance = self._centred()
        arms, turn = as_finite(points, "points", (3,)) - centre, covariance[:3, :3]
        mixed = covariance[:3, 3:] - covariance[3:, :3]
        slopes = arms @ (turn.trace() * np.eye(3) - turn) - 2 * mixed[[1, 2, 0], [2, 0, 1]]
        return np.sqrt(np.maximum(np.vecdot(arms, slopes) + covariance[3:, 3:].trace(), 0))

    def inverse(self) -> "Registration":
        """Invert the transform, and propagate its covariance.

        Returns:
            The registration from target to source, without residuals or inliers.
        """
        (centre, covariance), back = self._centred(), _SE3.inverse(self.transform)
        centre, covariance = (centre - back[:3, 3]) @ back[:3, :3], turned_covariance(covariance, back[:3, :3].T)
        other = None if self.alternative is None else _SE3.inverse(self.alternative)
        return Registration.about(centre, back, covariance, self.dof, alternative=other)

    def compose(self, first: "Registration") -> "Registration":
        """Chain two registrations, and propagate their covariances to first order.

        Args:
            first: The registration that is applied before this one. The errors of the two must be independent.

        Returns:
            The registration from the source of `first` to this one's target: `self.transform @ first.transform`.
        """
        centre, covariance = first._centred()  # noqa: SLF001
        before = _SE3.validate(first.transform, "first")
        own = turned_covariance(self.covariance_about(before[:3, :3] @ centre + before[:3, 3]), before[:3, :3].T)
        dof = pooled_dof(own + covariance, [(own, self.dof), (covariance, first.dof)])
        after = _SE3.validate(self.transform, "transform")
        other = None if first.alternative is None else after @ first.alternative
        other = other if self.alternative is None else self.alternative @ before
        return Registration.about(centre, after @ before, own + covariance, dof, alternative=other)

    def _centred(self) -> tuple[Array, Array]:
        if self.centre is None or self.centred_covariance is None:
            return np.zeros(3), check_covariance(self.covariance, 6)
        return self.centre, self.centred_covariance

    def _rotation(self) -> Array:
        return _SE3.validate(self.transform, "transform")[:3, :3]


class _OnDemand:
    """A field that may be given a function, which is called when the field is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Array | None:
        value = None if instance is None else vars(instance)[self.name]
        if callable(value):
            value = vars(instance)[self.name] = value()
        return value

    def __set__(self, instance: object, value: Array | Callable[[], Array] | None) -> None:
        vars(instance)[self.name] = value


@dataclass(frozen=True, eq=False)
class Matching(Registration):
    """The result of `icp` and `match`: a `Registration` with the correspondences that were found."""

    residuals: _OnDemand = _OnDemand()
    pairs: _OnDemand = _OnDemand()
    """(M, 2): the index in the source and in the target of each pair that the fit used."""
    n_missing: tuple[int, int] = (0, 0)
    """How many points of the source and of the target were left out as missing echoes."""

    @classmethod
    def of(cls, fit: Registration, **details: Any) -> Self:
        """Add correspondences to a registration.

        Args:
            fit: The registration, whose fields are copied.
            **details: The fields to add or replace, such as `pairs`.

        Returns:
            The same transform and covariance, with those fields.
        """
        return cls(**{field.name: getattr(fit, field.name) for field in fields(Registration)} | details)


def starting_transform(init: ArrayLike | Registration | None) -> Array:
    """The 4×4 matrix that the argument `init` stands for."""
    if init is None:
        return np.eye(4)
    transform = _SE3.validate(init.transform if isinstance(init, Registration) else init, "init")
    if transform.ndim != 2:
        raise ValueError(f"init must be one 4×4 transform or a Registration, but has shape {transform.shape}.")
    return transform


def chance_of_more(squares: Array, dof: float) -> Array:
    """The p-values of μ², for a covariance whose size was estimated with `dof` degrees of freedom."""
    return chdtrc(6, squares) if dof == math.inf else fdtrc(6, dof, squares / 6)


def pooled_dof(total: Array, parts: list[tuple[Array, float]]) -> float:
    """Welch and Satterthwaite's degrees of freedom for a sum of covariances whose sizes were estimated apart."""
    if all(dof == math.inf for _, dof in parts):
        return math.inf
    scales = np.sqrt(np.maximum(total.diagonal(), 1e-300))
    units = scales * scales[:, None]
    values, axes = np.linalg.eigh(total / units)
    precision = axes / np.where(values > 1e-15, values, np.inf) @ axes.T
    shares = [(precision @ (part / units), dof) for part, dof in parts]
    # To first order in 1/dof, this gives 6·F(6, dof) the mean of μ².
    spread = sum(float((share * share.T).sum()) / dof for share, dof in shares) / 6
    return 1 / spread if spread > 0 else math.inf
