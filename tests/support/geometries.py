"""The geometries that the shared tests run on. A new one enrols here."""

import pytest
from numpy.testing import assert_allclose
from plain import PlainAffine, PlainAngle, PlainRotations, PlainRound, PlainSphere

from geodesica.manifolds import (
    HPD,
    SE,
    SE3,
    SO,
    SO3,
    SPD,
    Correlation,
    EuclideanSpace,
    FixedRankPSD,
    Grassmann,
    Hyperboloid,
    KendallShapes,
    PoincareBall,
    Simplex,
    Stiefel,
    Torus,
)
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Canonical,
    Euclidean,
    EuclideanCholesky,
    FisherSimplex,
    Hyperbolic,
    LeftInvariant,
    LogEuclidean,
    LogScaled,
    OffLog,
    PrincipalAngles,
    Procrustes,
    RiemannianMetric,
    RightInvariant,
)

CURVED = [
    Hyperbolic(Hyperboloid(2)),
    Hyperbolic(PoincareBall(3)),
    PrincipalAngles(Grassmann(5, 2)),
    Procrustes(KendallShapes(4, 2)),
    BiInvariant(SO(4)),
    LeftInvariant(SE(2), length_scale=0.5),
    Canonical(Stiefel(3, 2)),
]
BUILT_IN = [
    AffineInvariant(SPD(1)),
    AffineInvariant(SPD(2)),
    AffineInvariant(SPD(3)),
    AffineInvariant(SPD(3), scale=0.5),
    AffineInvariant(SPD(5), scale=3),
    LogEuclidean(SPD(3)),
    LogEuclidean(SPD(4)),
    Euclidean(SPD(3)),
    Euclidean(EuclideanSpace(4)),
    BiInvariant(SO3()),
    LeftInvariant(SE3()),
    LeftInvariant(SE3(), length_scale=0.3),
    RightInvariant(SE3(), length_scale=2),
    OffLog(Correlation(3)),
    LogScaled(Correlation(3)),
    EuclideanCholesky(Correlation(3)),
    Euclidean(Torus(2)),
    FisherSimplex(Simplex(2)),
    BuresWasserstein(FixedRankPSD(3, 2)),
    AffineInvariant(HPD(2)),
    LogEuclidean(HPD(2)),
    *CURVED,
]
PLAIN = [PlainRound(PlainSphere()), PlainAffine(SPD(3)), PlainAngle(PlainRotations())]
LARGE = [AffineInvariant(SPD(20), scale=2), AffineInvariant(SPD(100)), LogEuclidean(SPD(100))]

every_metric = pytest.mark.parametrize("metric", BUILT_IN + PLAIN + LARGE, ids=repr)
built_in = pytest.mark.parametrize("metric", BUILT_IN, ids=repr)


def sample(metric, count, random_state):
    """Points to average. In many curved dimensions, uniform ones would spend seconds on restarts."""
    points = metric.manifold.random_point(count, random_state)
    return metric.geodesic(points[0], points, 0.15) if metric in CURVED else points


def aligned(metric, points, others):
    """The points, written as the others are where several arrays stand for one point."""
    return metric.manifold.align(points, others) if hasattr(metric.manifold, "align") else points


class Derived(RiemannianMetric):
    """Another metric, stripped to its three required methods, with lengths in another unit."""

    def __init__(self, metric, unit=1.0):
        super().__init__(metric.manifold)
        self.metric, self.unit = metric, unit

    def inner_product(self, u, v, base_point):
        return self.unit**2 * self.metric.inner_product(u, v, base_point)

    def exp(self, tangent_vec, base_point):
        return self.metric.exp(tangent_vec, base_point)

    def log(self, point, base_point):
        return self.metric.log(point, base_point)


def assert_same_geometry(metric, derived, points, tolerance):
    base, end = points[0], points[1]
    u, v, w = metric.log(points[2:], base)
    for name, arguments in [("curvature", (u, v, w, base)), ("parallel_transport", (u, base, end))]:
        assert_allclose(getattr(derived, name)(*arguments), getattr(metric, name)(*arguments), atol=tolerance)
