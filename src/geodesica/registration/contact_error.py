"""The covariance of the pose at which one surface rests on another.

The pose zeroes a sum of forces, so its covariance is K⁻¹·B·K⁻ᵀ, for their covariance B and their stiffness K.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from geodesica._kernels.registration.patches import HEIGHT
from geodesica._typing import Array
from geodesica.registration.cloud import weighted_indices
from geodesica.registration.contact import TUKEY, Contact, Overlay
from geodesica.registration.motions import advance, motion_jacobians, motion_metric
from geodesica.registration.result import NotUniqueError

_BLOCKS, _RUNS, _PROBES = 96, 32, 256
_MARGIN = 1.5  # the fit absorbs the widest errors, and the residuals hide them
_LOCK = 0.03  # about the share by which a patch misjudges the slope between neighbouring points, unless it is exact
_LOOSEST = 0.25  # of the radius: so far off, other parts lie on each other, and the fit shows nothing
_NOT_UNIQUE = (
    "The transform is not unique: the common part can slide or turn on itself, as a plane, a sphere or a corridor can, "
    "or its relief is lost in the noise. Include a part with more shape."
)


class Uncertainty(NamedTuple):
    covariance: Array
    dof: float
    inflation: float
    """The factor in it for errors that reach beyond neighbouring points."""


def uncertainty(overlay: Overlay, pose: Array, contact: Contact) -> Uncertainty:
    """Of the pose where all cells have settled."""
    fixed, free, scale = overlay.fixed, overlay.free, (contact.scale, contact.floor)
    weights = contact.weights(*scale)
    used = np.flatnonzero(weights)
    if len(used) <= 8:
        raise NotUniqueError(_NOT_UNIQUE)
    # Points over one patch share its error, and belong in one block.
    used = used[np.argsort(fixed.skin.cover.owners[contact.partners[used]], kind="stable")]
    slopes, heights = free.T @ contact.rows[:6].take(used, axis=1), contact.rows[HEIGHT, used]
    shares, partners = weights[used] / weights.sum(), contact.partners[used]
    points, some = overlay.all.points.take(used, axis=0), weighted_indices(shares, _PROBES)
    metric = free.T @ motion_metric(points[some]) @ free
    firmness, basis, failed = lapack.dsygv((slopes * shares) @ slopes.T, metric)
    if failed or firmness[0] < 1e-9:
        raise NotUniqueError(_NOT_UNIQUE)
    # In these coordinates the stiffness would be 1, if points kept their partners and normals were exact.
    slopes, basis = (basis / np.sqrt(firmness)).T @ slopes * np.sqrt(shares), free @ basis / np.sqrt(firmness)

    # Noise alone tilts the fitted normals, which lends a plane or a sphere a firmness of 8 to 23 in this unit.
    relief = firmness[0] / (shares @ fixed.skin.tilt[partners])
    # One scan line that bends round a corner makes a patch that is not there, so no motion may hang on a few
    # such patches. Scan lines on a floor make few patches too, but these are plane.
    starts = np.flatnonzero(np.diff(fixed.skin.cover.owners[partners], prepend=-1))
    by_patch = np.add.reduceat(slopes[0] ** 2 * fixed.skin.is_bent[partners], starts)
    few = np.sort(by_patch)[::-1][: min(len(starts) // 50, 3)].sum()
    if relief * min(1.1 - few, 1) < 22 or few > 0.6:
        raise NotUniqueError(_NOT_UNIQUE)
    push = math.sqrt(max(0.56 * shares @ heights**2, 0.09 * shares @ contact.noise[used] ** 2))
    pushes = np.minimum(push, 0.2 * overlay.size * np.sqrt(firmness))
    masses = (slopes**2).sum(axis=0) / len(slopes)
    values, axes = _stiffness(overlay, pose, basis, pushes, used, masses, scale, weights.sum())
    # Wide patches misfit a sphere, which also passes for relief, but does not push back.
    if values[0] < (0.35 if relief < 27 else 0.2 if fixed.is_widened else 0.06 if relief < 50 else 0.02):
        raise NotUniqueError(_NOT_UNIQUE)

    blocks = min(max(2 * len(used) // fixed.patch_size, min(len(used), 24)), _BLOCKS)
    orders = overlay.moving.tree.order[overlay.all.cells[used]], fixed.tree.order[partners]
    scatter, inflation = _scatter(points, slopes, heights * np.sqrt(shares), blocks, orders)
    response = basis @ (axes / values) @ axes.T
    # Rasters and lines can put every point to the same side of its partner, and then errors of slope add up.
    offsets = (fixed.points[partners[some]] - pose[:3, 3]) @ pose[:3, :3] - points[some]
    pull = free.T @ (offsets.ravel() @ motion_jacobians(points[some]).reshape(-1, 6)) / _PROBES
    misjudged = min(_LOCK, 10 * shares @ fixed.skin.roughness[partners] / fixed.patch_radius)
    lock = misjudged * free @ np.linalg.solve(metric, pull)
    scatter *= inflation
    if fixed.doubt is not None:
        forces = np.add.reduceat(slopes * np.sqrt(shares) * fixed.doubt[partners], starts, axis=1)
        scatter += forces @ forces.T
    covariance = response @ scatter @ response.T + np.outer(lock, lock)
    if overlay.limit is None and np.vdot(covariance, overlay.metric) > (_LOOSEST * overlay.size) ** 2:
        raise NotUniqueError(_NOT_UNIQUE)
    return Uncertainty(covariance, max(blocks / inflation, min(blocks, 12)), inflation)


def _stiffness(
    overlay: Overlay,
    pose: Array,
    basis: Array,
    pushes: Array,
    used: Array,
    masses: Array,
    scale: tuple[float, float],
    total: float,
) -> tuple[Array, Array]:
    """Push each way along each axis, pair again, and see how hard the surface pushes back: eigenvalues and axes.

    The `used` cells are probed in proportion to their `masses`. Their weights, at this `scale`, sum to `total`.
    """
    poses = advance(pose, np.stack([(basis * pushes).T, -(basis * pushes).T]))
    for count in (_PROBES, 8 * _PROBES):
        chosen, repeats = np.unique(weighted_indices(masses, count), return_counts=True)
        pushed = overlay.touch(overlay.all.take(used[chosen]), poses, overlay.reach)
        weights = pushed.weights(*scale, TUKEY * pushes[:, None]) * (repeats / (count * masses[chosen] * total))
        pulls = np.vecdot(pushed.rows[:6], weights * pushed.rows[HEIGHT])
        stiffness = basis.T @ (pulls[:, 0] - pulls[:, 1]) / (2 * pushes)
        values, axes = np.linalg.eigh((stiffness + stiffness.T) / 2)
        if values[0] > 5 / math.sqrt(count):
            break
    return values - abs(1 - values) / math.sqrt(len(chosen)), axes  # less their error, from changes of partner


def _scatter(points: Array, slopes: Array, heights: Array, blocks: int, orders: tuple) -> tuple[Array, float]:
    """The covariance of the sum of the forces `slopes * heights` if only neighbours share errors, and its inflation.

    The rows of `slopes` are orthonormal. `orders` rank the pairs by when each scanner took them.
    """
    size, starts = len(slopes), np.arange(blocks) * len(points) // blocks
    each = slopes * heights
    forces = np.add.reduceat(each, starts, axis=1)
    scatter = forces @ forces.T
    scatter = (blocks * scatter + 2 * scatter.trace() * np.eye(size)) / (blocks + 2 * size) * blocks / (blocks - size)

    # Let blocks pull together over a short and a long range, allowing for what the fit has absorbed.
    parts = np.add.reduceat((slopes[:, None] * slopes).reshape(size * size, -1), starts, axis=1)
    centres = np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]
    products = centres @ centres.T
    squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
    ranges = np.partition(squares, blocks // 8, axis=1)[:, blocks // 8]
    wide = np.exp(np.maximum(-2 * squares / (ranges + ranges[:, None]), -40))
    together, absorbed = forces.T @ forces, parts.T @ parts
    if not (alone := together.trace() / (size - absorbed.trace())) > 0:
        return scatter, 1.0
    # White noise alone, through shared partners, makes blocks scatter 1.4 times as much as their points do.
    ratios, belief = [], _belief(size * alone / np.vdot(each, each) / 1.4, 0.35)
    for near in ((wide * wide) ** 2, wide):
        terms = near * together
        ratios.append(max(terms.sum() / (size - np.vdot(near, absorbed)) / alone, 1))
        error = math.sqrt(2 * abs(np.vdot(terms, terms) - terms.diagonal() @ terms.diagonal())) / together.trace()
        belief = max(belief, _belief(ratios[-1], error))
    # What still grows from the one to the other goes on growing, up to the size of the scan.
    in_space = (_MARGIN * max(ratios) * max(ratios[1] / ratios[0], 1) ** 2) ** belief

    # Points of one line or ring share errors too, however far apart they are.
    in_time, runs = 1.0, min(_RUNS, blocks)
    for order in orders:
        sums = np.add.reduceat(each.take(np.argsort(order), axis=1), np.arange(runs) * len(points) // runs, axis=1)
        ratio = np.vdot(sums, sums) / max(runs - size, 1) * runs / (size * alone)
        in_time += _MARGIN * (ratio - 1) * _belief(ratio, 1.4 / math.sqrt(runs))
    return scatter, max(in_space, in_time)


def _belief(ratio: float, error: float) -> float:
    """From 0 where a ratio exceeds 1 by 1.5 standard errors, to 1 where it does by three."""
    return min(max((ratio - 1) / max(error, 1e-9) - 1.5, 0) / 1.5, 1)
