"""Point-to-plane steps that bring one cloud onto the surface of another, and the error that they leave."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from geodesica._kernels.registration.patches import (
    DISTANCE,
    HEIGHT,
    OUTWARD,
    PATCH_RADIUS,
    PATCH_ROUGHNESS,
    heights_above,
)
from geodesica._typing import Array
from geodesica.registration.cloud import Cloud, quantile, spread_indices
from geodesica.registration.motions import advance, motion_metric
from geodesica.registration.result import NoMatchError, NotUniqueError

_TUKEY = 4.685  # 95% efficient under Gaussian noise
_MAD = 1.4826
_AROUND = 6  # a point is off the surface if so many points of it would be expected nearer than its partner
# Past the rim of its patch a point is extrapolated to, and at an edge of the surface that pulls it inward.
_RIM = 3.0
_BLOCKS, _PROBES = 192, 512
_NOT_UNIQUE = (
    "The transform is not unique: the common part can slide or turn on itself, as a plane, a sphere or a cylinder can, "
    "or its relief is lost in the noise. Include a part with more shape."
)


class Contact(NamedTuple):
    """Points paired with a surface, at one pose or several."""

    partners: Array
    rows: Array
    """As `heights_above` gives them."""
    noise: Array
    """The expected size of each height, up to one factor."""
    over: Array
    """Whether the point lies over the surface, not beyond its edge."""

    @property
    def scale(self) -> float:
        """That factor. It is at least 1, so that what is within the roughness never counts as an outlier."""
        ratios = (self.rows[HEIGHT] / self.noise)[self.over]
        return max(_MAD * quantile(abs(ratios)), 1.0) if len(ratios) else 1.0

    def weights(self, scale: float) -> Array:
        share = np.maximum(1 - (self.rows[HEIGHT] / (self.noise * (_TUKEY * scale))) ** 2, 0)
        return (share * self.over / self.noise) ** 2


def touch(points: Array, surface: Cloud, poses: Array, reach: float) -> Contact:
    partners, rows = heights_above(surface.tree, surface.cover, points, poses, reach, surface.is_noisy)
    over = rows[DISTANCE] ** 2 - rows[HEIGHT] ** 2 < _AROUND / surface.patch_size * rows[PATCH_RADIUS] ** 2
    over &= rows[OUTWARD] < _RIM
    over &= rows[PATCH_ROUGHNESS] < np.maximum(0.12 * rows[PATCH_RADIUS], 4 * surface.roughness)  # not among strays
    return Contact(partners, rows, np.sqrt(rows[PATCH_ROUGHNESS] ** 2 + surface.roughness**2), over)


def _step(rows: Array, weights: Array, damping: Array) -> tuple[Array, Array]:
    """The Gauss–Newton twist, and the gradient."""
    system = (rows[:6] * weights) @ rows[: HEIGHT + 1].T
    return -lapack.dposv(system[:, :6] + weights.sum() * damping, system[:, 6])[1], system[:, 6]


def approach(points: Array, surface: Cloud, pose: Array, reach: float, steps: int = 40) -> Array:
    """From afar. Pairs count less with their distance, on a scale that shrinks as the clouds close."""
    metric = motion_metric(points)
    for _ in range(steps):
        rows = heights_above(surface.tree, surface.cover, points, pose, reach, surface.is_noisy)[1]
        distances = rows[DISTANCE][rows[DISTANCE] < reach]
        if len(distances) < 6:
            break
        width = max(2 * quantile(distances, 0.4), 0.5 * surface.patch_radius)
        twist, _ = _step(rows, (1 + (rows[DISTANCE] / width) ** 2) ** -2, 2e-3 * metric)
        pose, reach = advance(pose, twist), min(reach, 4 * width)
        if twist @ metric @ twist < (0.02 * width) ** 2:
            break
    return pose


def settle(points: Array, surface: Cloud, pose: Array, reach: float, tolerance: float) -> tuple[Array, Contact]:
    """From nearby, until the squared step is within `tolerance` of the variance. Also returns the last pairs."""
    damping, gain, last = 1e-9 * motion_metric(points[:: len(points) // 256 + 1]), 1.0, None
    for _ in range(40):
        contact = touch(points, surface, pose, reach)
        weights = contact.weights(contact.scale)
        if (count := np.count_nonzero(weights)) <= 6:
            raise NoMatchError("Nothing matches: too few points of one cloud lie near the other.")
        twist, gradient = _step(contact.rows, weights, damping)
        if last is not None:
            # Points change partners, so steps fall short or go round in circles. The secant corrects both.
            left = (last[0] @ gradient) / (last[0] @ last[1])
            gain = min(gain * min(max(1 / max(1 - left, 1e-9), 0.3), 2.0), 4.0)
        pose, last = advance(pose, gain * twist), (twist, gradient)
        variance = weights @ contact.rows[HEIGHT] ** 2 / count
        if -(twist @ gradient) * gain**2 <= tolerance * variance + 1e-20 * count:
            break
    return pose, contact


def uncertainty(points: Array, surface: Cloud, pose: Array, contact: Contact, reach: float) -> tuple[Array, float]:
    """The covariance of the pose where `settle` ends, and its degrees of freedom.

    The pose zeroes a sum of forces, so its covariance is K⁻¹·B·K⁻ᵀ, for their covariance B and their stiffness K.
    """
    scale = contact.scale
    weights = contact.weights(scale)
    used = np.flatnonzero(weights)
    if surface.is_noisy:  # points over one patch share its error, and belong in one block
        used = used[np.argsort(surface.cover.owners[contact.partners[used]], kind="stable")]
    rows, weights = contact.rows[: HEIGHT + 1, used], weights[used]
    probes = points[used[spread_indices(len(used), _PROBES)]]
    # In these coordinates the stiffness would be 1, if points kept their partners and normals were exact.
    metric = motion_metric(probes)
    firmness, basis, failed = lapack.dsygv((rows[:6] * weights) @ rows[:6].T / weights.sum(), metric)
    if failed or firmness[0] < 1e-9:
        raise NotUniqueError(_NOT_UNIQUE)
    basis = basis / np.sqrt(firmness)

    # Neighbours share partners and errors of the model, so their forces are summed by blocks before they are squared.
    blocks = min(max(2 * len(used) // surface.patch_size, min(len(used), 24)), _BLOCKS)
    forces = basis.T @ (rows[:6] * (weights * rows[HEIGHT] / weights.sum()))
    sums = np.add.reduceat(forces, np.arange(blocks) * len(used) // blocks, axis=1)
    scatter = sums @ sums.T
    scatter = (blocks * scatter + 2 * scatter.trace() * np.eye(6)) / (blocks + 12) * blocks / (blocks - 6)

    # Push each way along each axis by most of a residual, pair again, and see how hard the surface pushes back.
    residual = 0.75 * math.sqrt(weights @ rows[HEIGHT] ** 2 / weights.sum())
    push = np.minimum(max(residual, 0.3 * math.sqrt(len(used) / weights.sum())), 0.2 * surface.size * np.sqrt(firmness))
    poses = advance(pose, np.stack([(basis * push).T, -(basis * push).T]))
    for count in (_PROBES, 8 * _PROBES):
        chosen = used[spread_indices(len(used), count)]
        pushed = touch(points[chosen], surface, poses, reach)
        pulls = np.vecdot(pushed.rows[:6], pushed.weights(scale) * pushed.rows[HEIGHT])
        stiffness = basis.T @ (pulls[:, 0] - pulls[:, 1]) / (2 * push * weights.mean() * len(chosen))
        values, axes = np.linalg.eigh((stiffness + stiffness.T) / 2)
        if values[0] > 8 / math.sqrt(len(chosen)) or len(chosen) == len(used):
            break
    # Noise alone tilts the fitted normals, which lends a plane or a sphere a firmness of 8 to 23 in this unit.
    relief = firmness[0] * surface.patch_size * (surface.patch_radius / surface.roughness) ** 2
    values = values - abs(1 - values) / math.sqrt(len(chosen))  # about their error, from changes of partner
    # Wide patches misfit a sphere, which also passes for relief, but does not push back.
    least = 0.35 if relief < 27 else 0.2 if surface.is_widened else 0.06 if relief < 50 else 0.02
    if relief < 22 or values[0] < least:
        raise NotUniqueError(_NOT_UNIQUE)
    response = basis @ (axes / values) @ axes.T
    return response @ scatter @ response.T, float(blocks)
