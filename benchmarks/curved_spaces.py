"""Hyperbolic space, subspaces, frames, shapes and rotations of any dimension, beside geomstats."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from geomstats.geometry import grassmannian, hyperboloid, poincare_ball, pre_shape, stiefel
from geomstats.geometry.special_euclidean import SpecialEuclidean
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from geomstats.learning.frechet_mean import FrechetMean
from timing import race, table

from geodesica.manifolds import SE, SO, Grassmann, Hyperboloid, KendallShapes, PoincareBall, Stiefel
from geodesica.metrics import (
    BiInvariant,
    Canonical,
    Hyperbolic,
    LeftInvariant,
    PrincipalAngles,
    Procrustes,
    RiemannianMetric,
)


def _shapes(n_landmarks: int, d: int) -> Any:
    space = pre_shape.PreShapeSpace(n_landmarks, d)
    space.equip_with_group_action("rotations")
    space.equip_with_quotient()
    return space.quotient


def cases() -> Iterator[tuple[RiemannianMetric, Any, int]]:
    for d in (2, 10):
        yield Hyperbolic(Hyperboloid(d)), hyperboloid.Hyperboloid(d), 10_000
        yield Hyperbolic(PoincareBall(d)), poincare_ball.PoincareBall(d), 10_000
    for size in [(10, 3), (50, 5)]:
        yield PrincipalAngles(Grassmann(*size)), grassmannian.Grassmannian(*size), 300
    for size in [(10, 3), (50, 5)]:
        yield Canonical(Stiefel(*size)), stiefel.Stiefel(*size), 100
    for size in [(20, 2), (22, 3)]:
        yield Procrustes(KendallShapes(*size)), _shapes(*size), 1000
    for n in (5, 10):
        yield BiInvariant(SO(n)), SpecialOrthogonal(n), 300
    for n in (2, 4):
        yield LeftInvariant(SE(n)), SpecialEuclidean(n), 300


def calls(metric: RiemannianMetric, space: Any, count: int) -> Iterator[tuple[Callable[[], Any], Callable[[], Any]]]:
    """Ours and theirs, for dist, log and the mean of samples at an RMS distance of 0.5."""
    base, dim = metric.manifold.random_point(1, 0)[0], metric.manifold.dim
    points = metric.chart(base).from_coords(np.random.default_rng(0).normal(0, 0.5 / dim**0.5, (count, dim)))
    theirs = (points @ points.mT, base @ base.T) if isinstance(metric, PrincipalAngles) else (points, base)
    for name in ("dist", "log"):
        yield partial(getattr(metric, name), points, base), partial(getattr(space.metric, name), *theirs)
    # Its defaults stop at a step of about 1e-2, where we go on to 1e-10.
    yield partial(metric.mean, points), partial(FrechetMean(space).fit, theirs[0])


def table_of_spaces() -> str:
    rows = [
        [
            f"{metric.manifold!r}, {count:,} points",
            *("{} ({})".format(*race(*two)) for two in calls(metric, space, count)),
        ]
        for metric, space, count in cases()
    ]
    return table(["time (how many times longer geomstats takes)", "dist", "log", "mean"], rows)
