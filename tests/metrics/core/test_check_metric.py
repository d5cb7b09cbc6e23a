import numpy as np
import pytest
from geometries import BUILT_IN, PLAIN
from models import HalfSpace, Klein, above_the_floor
from plain import PlainAffine, PlainRound, PlainSphere

from geodesica import metrics
from geodesica.manifolds import SO3, SPD, EuclideanSpace, OpenSubset, OrientedPoints, Sphere, crystal_symmetries
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Euclidean,
    FisherRao,
    HomogeneousMetric,
    LeftInvariant,
    LogCholesky,
    OrientedPointMetric,
    PhiEntropy,
    ProductMetric,
    PullbackMetric,
    QuotientMetric,
    RiemannianMetric,
    Round,
)
from geodesica.testing import check_metric

ENROLLED = [
    *BUILT_IN,
    BuresWasserstein(SPD(3)),
    LogCholesky(SPD(3)),
    LeftInvariant(SO3(), inertia=[1, 2, 3]),
    Round(Sphere(1)),
    Round(Sphere(4)),
    ProductMetric(Round(Sphere(2)), AffineInvariant(SPD(2))),
    QuotientMetric(BiInvariant(SO3()), crystal_symmetries("cubic")),
    HomogeneousMetric(OrientedPoints()),
    OrientedPointMetric(2.0),
    PullbackMetric(EuclideanSpace(2), Euclidean(EuclideanSpace(2)), np.arcsinh, np.sinh),
    FisherRao(OpenSubset(1, above_the_floor), lambda x, p: np.log(p[..., 0]) - p[..., 0] * x, (0, np.inf)),
    PhiEntropy(OpenSubset(1), lambda x, p: x * p[..., 0] - np.logaddexp(0, p[..., 0]), (0, 1), discrete=True, order=2),
]


def test_every_built_in_metric_is_enrolled():
    exported = {
        kind for kind in vars(metrics).values() if isinstance(kind, type) and issubclass(kind, RiemannianMetric)
    }
    assert {kind for kind in exported if not kind.__abstractmethods__} == set(map(type, ENROLLED))


@pytest.mark.parametrize(
    "metric", [*ENROLLED, *PLAIN, HalfSpace(d=2), Klein()], ids=lambda metric: type(metric).__name__
)
def test_right_metrics_pass(metric):
    check_metric(metric, metric.manifold.random_point(4, 0))


@pytest.mark.parametrize("scale", [1e-20, 1e12])
def test_units_do_not_matter(scale):
    for metric in (PlainAffine(SPD(3)), Euclidean(SPD(3))):
        check_metric(metric, scale * SPD(3).random_point(4, 0))


def test_equivalent_points_of_a_quotient_are_no_pair():
    check_metric(QuotientMetric(Round(Sphere(2)), [np.negative]), [[0.6, 0.8, 0], [-0.6, -0.8, 0], [0, 0.6, 0.8]])


class NormOfTheBatch(PlainRound):
    def exp(self, tangent_vec, base_point):
        angle = np.linalg.norm(tangent_vec)
        return np.cos(angle) * base_point + np.sinc(angle / np.pi) * tangent_vec


class Lopsided(PlainRound):
    def inner_product(self, u, v, base_point):
        return np.sum(u * v + 0.1 * np.cross(u, v) * base_point, axis=-1)


class Retraction(PlainRound):
    def exp(self, tangent_vec, base_point):
        return self.manifold.projection(base_point + tangent_vec)


class Chordal(PlainRound):
    def dist(self, a, b):
        return np.linalg.norm(a - b, axis=-1)


class Stereographic(PlainRound):
    """A retraction with its exact inverse, whose lengths are even symmetric."""

    def exp(self, tangent_vec, base_point):
        quarter = np.sum(tangent_vec**2, axis=-1, keepdims=True) / 4
        return ((1 - quarter) * base_point + tangent_vec) / (1 + quarter)

    def log(self, point, base_point):
        cosine = np.sum(point * base_point, axis=-1, keepdims=True)
        return 2 * (point - cosine * base_point) / (1 + cosine)


class TwiceTooFast(PlainRound):
    def exp(self, tangent_vec, base_point):
        return super().exp(2 * tangent_vec, base_point)

    def log(self, point, base_point):
        return super().log(point, base_point) / 2


class StraightLines(RiemannianMetric):
    def inner_product(self, u, v, base_point):
        return np.sum(u * v, axis=-1) * (1 + 0.01 * np.sum(base_point**2, axis=-1))

    def exp(self, tangent_vec, base_point):
        return base_point + tangent_vec

    def log(self, point, base_point):
        return point - base_point


class ProjectedTransport(PlainRound):
    def parallel_transport(self, v, base_point, end_point):
        return self.manifold.to_tangent(v, end_point)


class MirroredTransport(PlainRound):
    def parallel_transport(self, v, base_point, end_point):
        normal = self.manifold.projection(np.cross(base_point, end_point))
        carried = super().parallel_transport(v, base_point, end_point)
        return carried - 2 * np.sum(carried * normal, axis=-1, keepdims=True) * normal


class OtherSign(PlainRound):
    def curvature(self, u, v, w, base_point):
        return -super().curvature(u, v, w, base_point)


class ChordalMean(PlainRound):
    def mean(self, points, weights=None):
        return self.manifold.projection(np.average(points, axis=0, weights=weights))


@pytest.mark.parametrize(
    ("metric", "law"),
    [
        (NormOfTheBatch(PlainSphere()), "batches match loops"),
        (Lopsided(PlainSphere()), "inner product is symmetric"),
        (Retraction(PlainSphere()), "exp and log are inverse"),
        (Chordal(PlainSphere()), "norm of the log is the distance"),
        (Stereographic(PlainSphere()), "geodesics are those of the inner product"),
        (TwiceTooFast(PlainSphere()), "geodesics are those of the inner product"),
        (StraightLines(EuclideanSpace(2)), "geodesics are those of the inner product"),
        (ProjectedTransport(PlainSphere()), "transport is an isometry"),
        (MirroredTransport(PlainSphere()), "transport is an isometry"),
        (OtherSign(PlainSphere()), "curvature is that of the geodesics"),
        (ChordalMean(PlainSphere()), "logs sum to zero at the mean"),
    ],
    ids=repr,
)
def test_wrong_metrics_fail_by_name(metric, law):
    with pytest.raises(AssertionError, match=law):
        check_metric(metric, metric.manifold.random_point(6, 0))
