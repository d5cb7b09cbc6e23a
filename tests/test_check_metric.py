import numpy as np
import pytest
from models import HalfSpace, Klein
from plain import PlainAffine, PlainRound, PlainSphere
from test_metric_laws import BUILT_IN, PLAIN

from geodesica.manifolds import SPD, EuclideanSpace
from geodesica.metrics import Euclidean, RiemannianMetric
from geodesica.testing import check_metric


@pytest.mark.parametrize("metric", [*BUILT_IN, *PLAIN, HalfSpace(d=2), Klein()], ids=repr)
def test_right_metrics_pass(metric):
    check_metric(metric, metric.manifold.random_point(4, 0))


@pytest.mark.parametrize("scale", [1e-20, 1e12])
def test_units_do_not_matter(scale):
    for metric in (PlainAffine(SPD(3)), Euclidean(SPD(3))):
        check_metric(metric, scale * SPD(3).random_point(4, 0))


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
        (ChordalMean(PlainSphere()), "logs sum to zero at the mean"),
    ],
    ids=repr,
)
def test_wrong_metrics_fail_by_name(metric, law):
    with pytest.raises(AssertionError, match=law):
        check_metric(metric, metric.manifold.random_point(6, 0))
