"""Metrics whose geodesics are found numerically, and the right-invariant one."""

from functools import partial

import numpy as np
from geomstats.geometry.invariant_metric import InvariantMetric
from geomstats.geometry.special_euclidean import SpecialEuclidean
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from geomstats.learning.frechet_mean import FrechetMean as GeomstatsMean
from timing import duration, race, seconds, table

from geodesica.manifolds import SE3, SO3, OpenSubset, from_rotvec, make_pose
from geodesica.metrics import CoordinateMetric, LeftInvariant, RightInvariant


class ConstantCurvature(CoordinateMetric):
    """The Poincaré ball for the sign −1, and the stereographic sphere for +1."""

    def __init__(self, sign: int) -> None:
        self.sign = sign
        super().__init__(OpenSubset(3, lambda x: self.factor(x) > 0))

    def factor(self, x: np.ndarray) -> np.ndarray:
        return 1 + self.sign * np.sum(x**2, axis=-1)

    def metric_matrix(self, base_point: np.ndarray) -> np.ndarray:
        return 4 * np.eye(3) / self.factor(base_point)[..., None, None] ** 2


def coordinates() -> str:
    rows = []
    for name, sign in [("Poincaré ball", -1), ("stereographic sphere", 1)]:
        metric, rng = ConstantCurvature(sign), np.random.default_rng(0)
        (a, b), (u, v) = rng.uniform(-0.5, 0.5, (2, 100, 3)), rng.normal(size=(2, 100, 3))
        half_chords = np.linalg.norm(a - b, axis=1) / np.sqrt(metric.factor(a) * metric.factor(b))
        exact = 2 * (np.arcsinh if sign < 0 else np.arcsin)(half_chords)
        errors = metric.dist(a, b) / exact - 1, metric.sectional_curvature(u, v, a) - sign
        calls = partial(metric.exp, metric.log(b, a), a), partial(metric.log, b, a), partial(metric.mean, a)
        rows.append([name, *(duration(seconds(call)) for call in calls), *(f"{abs(e).max():.0e}" for e in errors)])
    return table(["100 points", "exp", "log", "mean", "error of distances", "of curvature"], rows)


def _row(name: str, ours: object, space: object, points: np.ndarray, theirs: np.ndarray) -> list[str]:
    logs, their_logs = ours.log(points[1:], points[0]), space.metric.log(theirs[1:], theirs[0])
    return [
        name,
        *race(partial(ours.exp, logs, points[0]), partial(space.metric.exp, their_logs, theirs[0])),
        *race(partial(ours.log, points[1:], points[0]), partial(space.metric.log, theirs[1:], theirs[0])),
        *race(partial(ours.dist, points[1:], points[0]), partial(space.metric.dist, theirs[1:], theirs[0])),
        *race(partial(ours.mean, points), partial(GeomstatsMean(space).fit, theirs)),
    ]


def groups() -> str:
    vectors = np.random.default_rng(0).normal(scale=0.4, size=(10_000, 6))
    poses = make_pose(from_rotvec(vectors[:, :3]), vectors[:, 3:])
    top, motions = SpecialOrthogonal(3, equip=False), SpecialEuclidean(3, point_type="vector", equip=False)
    top.equip_with_metric(InvariantMetric, metric_mat_at_identity=np.diag([1.0, 2, 3]) / 2)
    motions.equip_with_metric(InvariantMetric, left=False)
    turns = poses[:5, :3, :3]
    rows = [
        _row("SO(3) with inertia, 5", LeftInvariant(SO3(), inertia=[1, 2, 3]), top, turns, turns),
        _row("right-invariant SE(3), 10,000", RightInvariant(SE3()), motions, poses, vectors),
    ]
    return table(
        ["points", *(name for task in ("exp", "log", "distances", "mean") for name in (task, "geomstats"))], rows
    )
