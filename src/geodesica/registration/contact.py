"""Two surfaces laid on each other: the steps that close the gap, and how well they then agree."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from geodesica._kernels.registration.descent import descend
from geodesica._kernels.registration.kdtree import nearest
from geodesica._kernels.registration.patches import ASIDE, HEIGHT, OUTWARD, heights_above
from geodesica._typing import Array
from geodesica.registration.cloud import quantile, spread_indices
from geodesica.registration.motions import advance, motion_metric, moved
from geodesica.registration.surface import Sample, Surface

TUKEY = 4.685  # 95% efficient under Gaussian noise
_MAD = 1.4826
# Past the rim of its patch a point is extrapolated to, and at an edge of the surface that pulls it inward.
_RIM = 3.0
_SOME = 500


class Contact(NamedTuple):
    """Points paired with a surface, at one pose or several."""

    partners: Array
    rows: Array
    """As `heights_above` gives them."""
    noise: Array
    """The expected size of each height, up to one factor."""
    over: Array
    """Whether the point lies over the surface, not beyond its edge."""
    scarcity: Array
    """The factor in its square for cells that hold few points."""
    doubt: Array | float
    """The variance of a patch that may be false, which no height shows."""

    @property
    def scale(self) -> float:
        """That factor. It is at least 1, so that what is within the roughness never counts as an outlier."""
        ratios = (self.rows[HEIGHT] / self.noise)[self.over]
        return max(_MAD * quantile(abs(ratios)), 1.0) if len(ratios) else 1.0

    @property
    def floor(self) -> float:
        """A variance added to all: the smoothest patches share the scanner's errors, which do not average out."""
        heights = abs(self.rows[HEIGHT][self.over])
        return (2 * quantile(heights)) ** 2 if len(heights) else 0.0

    def weights(self, scale: float, floor: float, slack: Array | float = 0.0) -> Array:
        """Tukey's, if the pose may yet be `slack` off."""
        share = np.maximum(1 - self.rows[HEIGHT] ** 2 / ((self.noise * (TUKEY * scale)) ** 2 + slack**2), 0)
        return (share * self.over) ** 2 / (self.noise**2 + floor * self.scarcity + self.doubt)


class Verdict(NamedTuple):
    """How two surfaces agree at a pose. Where they are the same they stay together; others only cross or graze."""

    pose: Array
    stiffness: Array
    """Roughly, against the free twists."""
    overlap: float
    """The share of the smaller that lies on the other."""
    closeness: float
    """From 0 to 1, how close the points that lie over the other surface are to it, on the scale of the noise."""
    agreement: float
    """The share of those points that lie on it."""
    support: float
    """The same among the points that resist a motion, for the motion where that is least. A floor resists no slide."""

    @property
    def score(self) -> float:
        """Much overlap speaks for a pose, and points that hover over the other surface against it."""
        return self.overlap**2 * self.closeness**4 * math.sqrt(max(self.support, 0))


class Overlay:
    """A surface that moves onto a fixed one. `free` (6, k) spans the twists that it may take."""

    def __init__(self, moving: Surface, fixed: Surface, limit: float | None, free: Array) -> None:
        self.moving, self.fixed, self.limit, self.free = moving, fixed, limit, free
        self.size = min(moving.size, fixed.size)
        self.noise = math.hypot(min(moving.roughness, 0.1 * moving.size), fixed.roughness)
        some = fixed.points[fixed.skin.flat[spread_indices(len(fixed.skin.flat), 128)]]
        depth = math.sqrt(max(np.linalg.eigvalsh(np.cov(some.T))[int(fixed.is_planar)], 0))
        self._distortion = 0.004 * min(self.size, 10 * depth)
        """What a scanner may add to its noise. Where the land is nearly level, it must stay far below the relief."""
        self.tolerance = max(2.5 * self.noise, 3 * self._distortion)
        """The height within which a point lies on the surface."""
        self.reach = (
            math.hypot(limit, fixed.step) if limit else max(1.5 * fixed.patch_radius, 3 * self.noise, 0.03 * self.size)
        )
        # Of a larger surface, only a part can lie on the other.
        step = min(moving.outline_step, fixed.outline_step)
        places = moving.thinned(step)
        self.excess = min(max(len(places) / len(fixed.thinned(step)), 1), 50)
        self.outline = moving.sample(places, 300 * self.excess)
        self._normals = moving.skin.normals[self.outline.cells] * (
            moving.is_surface and moving.is_planar == fixed.is_planar
        )
        self.flat, self.some = moving.sample(moving.skin.flat), moving.sample(moving.skin.flat, _SOME * self.excess)
        # In a sparser cloud, patches may be rough although each point is good.
        sparser = not moving.is_surface or moving.patch_radius > 1.3 * fixed.patch_radius
        self.all = moving.sample(np.arange(len(moving))) if sparser else self.flat
        self.metric = motion_metric(self.outline.points)
        places = np.column_stack([self.outline.points, np.ones(len(self.outline.points))])
        self._moments = places.T @ places / len(places)
        self._whitener = free @ np.linalg.inv(np.linalg.cholesky(free.T @ self.metric @ free)).T
        self._held = self.metric - self.metric @ self._whitener @ self._whitener.T @ self.metric

    def touch(self, sample: Sample, poses: Array, reach: float) -> Contact:
        fixed, skin = self.fixed, self.fixed.skin
        partners, rows = heights_above(fixed.tree, skin.cover, sample.points, poses, reach, fixed.smoothing)
        over = (rows[ASIDE] < skin.around[partners]) & (rows[OUTWARD] < _RIM)
        scarcity = (skin.scarcity[partners] + sample.scarcity) / 2
        doubt = 0.0 if fixed.doubt is None else fixed.doubt[partners] ** 2
        return Contact(partners, rows, np.sqrt(skin.variance[partners] * scarcity), over, scarcity, doubt)

    def approach(self, poses: Array, widths: Array | float, count: int = 300, patience: int = 10) -> Array:
        """From afar, by `count` points. At first pairs count that are `widths` apart, for at most `patience` steps."""
        chosen, least = spread_indices(len(self._normals), int(count * self.excess)), 2 * self.tolerance
        sample = self.outline.points[chosen], self._normals[chosen]
        forms = self.metric, 5e-4 * self.metric + 1e6 * self._held
        ranges = np.maximum(np.full(len(poses), widths), least), least, 0.5 * self.fixed.patch_radius, patience
        return descend(self.fixed.tree, self.fixed.skin.normals, sample, forms, ranges, poses)

    def settle(self, sample: Sample, pose: Array, precision: float, slack: float) -> tuple[Array, Contact]:
        """From `slack` off, until the squared step is within `precision` of the variance. Also gives the last pairs."""
        gain, last, free = 1.0, None, self.free
        damping = 1e-9 * free.T @ self.metric @ free
        for _ in range(40):
            contact = self.touch(sample, pose, self.reach)
            weights = contact.weights(contact.scale, contact.floor, slack)
            if (count := np.count_nonzero(weights)) <= 6:
                break
            system = free.T @ ((contact.rows[:6] * weights) @ contact.rows[: HEIGHT + 1].T)
            gradient = system[:, 6]
            step = -lapack.dposv(system[:, :6] @ free + weights.sum() * damping, gradient)[1]
            if last is not None:
                # Points change partners, so steps fall short or go round in circles. The secant corrects both.
                left = (last[0] @ gradient) / (last[0] @ last[1])
                gain = min(gain * min(max(1 / max(1 - left, 1e-9), 0.3), 2.0), 4.0)
            twist = gain * free @ step
            pose, last = advance(pose, twist), None if slack > 3 * self.noise else (step, gradient)
            variance = weights @ contact.rows[HEIGHT] ** 2 / count
            if slack < 3 * self.noise and -(step @ gradient) * gain**2 <= precision * variance + 1e-20 * count:
                break
            # The few points that resist a motion must not be dropped as outliers while it is under way.
            slack = min(0.7 * slack, 5 * math.sqrt(twist @ self.metric @ twist))
        return pose, contact

    def scores(self, poses: Array) -> Array:
        """As `Verdict.score`, but roughly, for poses (K, 4, 4) that have not settled."""
        contact = self.touch(self.outline, poses, 5 * self.tolerance + self.fixed.patch_radius)
        return ((np.exp(-((contact.rows[HEIGHT] / self.tolerance) ** 2)) - 0.3) * contact.over).sum(axis=-1)

    def judge(self, sample: Sample, pose: Array) -> Verdict:
        contact = self.touch(sample, pose, max(0.3 * self.size, 4 * self.tolerance))
        own = np.minimum(self.moving.skin.roughness[sample.cells], 0.05 * self.size)
        gaps, noise, counted = abs(contact.rows[HEIGHT]), 2.5 * np.maximum(contact.noise, own), contact.over
        on = gaps < np.maximum(noise, self.tolerance)
        if np.count_nonzero(on := on & counted) < 8:
            return Verdict(pose, np.eye(self.free.shape[1]), 0.0, 0.0, 0.0, 0.0)
        closeness = np.exp(-((gaps / np.maximum(noise, max(2.5 * self.noise, self._distortion)))[counted] ** 2)).mean()
        slopes = self.free.T @ contact.rows[:6, on]
        stiffness, overlap, agreement = slopes @ slopes.T, on.mean() * self.excess, on[counted].mean()

        # A point may hover over a part that has a partner of its own, as a wall does that only one scanner saw behind a
        # cupboard. No motion would close that gap.
        hovering = np.flatnonzero(counted & ~on)
        below = (self.fixed.points[contact.partners[hovering]] - pose[:3, 3]) @ pose[:3, :3]
        counted[hovering] = nearest(self.moving.tree, below)[0] > 0.6 * gaps[hovering]
        on = on[counted]
        slopes = self._whitener.T @ contact.rows[:6, counted]
        slopes /= np.sqrt(np.maximum((slopes**2).sum(axis=0) / 6, 1))  # far points have no more say
        ridge = 1e-6 * len(on) * np.eye(len(slopes))
        support = lapack.dsygv((slopes * on) @ slopes.T + ridge, slopes @ slopes.T + ridge)[0][0]
        return Verdict(pose, stiffness, *map(float, (overlap, closeness, agreement, support)))

    def half_turn(self) -> Array:
        """The twist that turns the moving surface round its middle, about the axis along which it is thinnest."""
        middle = self._moments[:3, 3]
        axis = np.pi * lapack.dsyev(self._moments[:3, :3] - np.outer(middle, middle))[1][:, 0]
        return np.concatenate([axis, np.cross(middle, axis)])

    def misfit(self, pose: Array) -> float:
        """The RMS distance to the nearest cell, which counts up to the range of a pair."""
        return math.sqrt(np.mean(nearest(self.fixed.tree, moved(pose, self.some.points), self.reach)[0] ** 2))

    def distances(self, poses: Array, pose: Array) -> Array:
        """The RMS distance between where poses (..., 4, 4) and `pose` send the moving surface."""
        gaps = (poses - pose)[..., :3, :]
        return np.sqrt(np.maximum((gaps @ self._moments * gaps).sum(axis=(-2, -1)), 0))
