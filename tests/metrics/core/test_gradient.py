"""`riemannian_gradient` against its definition."""

import numpy as np
import pytest
from geometries import BUILT_IN, PLAIN, Derived
from numpy.testing import assert_allclose

from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, InvalidPointError, Sphere
from geodesica.metrics import (
    AffineInvariant,
    BuresWasserstein,
    Euclidean,
    LeftInvariant,
    LogCholesky,
    LogEuclidean,
    ProductMetric,
    QuotientMetric,
    Round,
)


class Weighted(Euclidean):
    def inner_product(self, u, v, base_point):
        return np.vecdot(u * (1 + np.arange(u.shape[-1]) % 3), v) + 0 * base_point[..., 0]


def assert_is_gradient(metric, gradient, base):
    shape = metric.manifold.point_shape
    u = metric.riemannian_gradient(gradient, base)
    assert u.shape == np.broadcast_shapes(gradient.shape, base.shape)
    assert_allclose(metric.manifold.to_tangent(u, base), u, rtol=0, atol=1e-12 * abs(u).max())
    v = metric.manifold.to_tangent(np.random.default_rng(2).normal(size=(3, *u.shape)), base)
    slopes = (gradient * v).sum(axis=tuple(range(-len(shape), 0)))
    assert_allclose(metric.inner_product(u, v, base), slopes, rtol=0, atol=1e-9 * abs(slopes).max())


OTHERS = [
    Round(Sphere(3)),
    BuresWasserstein(SPD(3)),
    LogCholesky(SPD(3)),
    LeftInvariant(SE3(), 2, inertia=[1, 2, 3, 4, 5, 6]),
    ProductMetric(Round(Sphere(2)), LeftInvariant(SO3())),
    QuotientMetric(Round(Sphere(2)), [-np.eye(3)]),
    Derived(LogEuclidean(SPD(6))),
    Weighted(EuclideanSpace(4)),  # which must lose its parent's closed form
]


@pytest.mark.parametrize("metric", BUILT_IN + PLAIN + OTHERS, ids=repr)
def test_inner_products_with_it_are_slopes(metric):
    bases = metric.manifold.random_point(2, random_state=0)
    gradients = np.random.default_rng(1).normal(size=(3, *bases.shape))
    for gradient, base in [(gradients, bases), (gradients[0, 0], bases), (gradients, bases[0])]:
        assert_is_gradient(metric, gradient, base)


@pytest.mark.parametrize(
    ("metric", "unit"),
    [
        (Derived(Round(Sphere(30_000)), 1e-5), 1),
        (Derived(AffineInvariant(SPD(60))), 1e-20),
        (Derived(BuresWasserstein(SPD(60))), 1e12),
        (Weighted(EuclideanSpace(700)), 1),
    ],
    ids=repr,
)
def test_large_spaces_need_no_basis(metric, unit, monkeypatch):
    monkeypatch.setattr(type(metric.manifold), "tangent_basis", None)
    base = unit * metric.manifold.random_point(1, random_state=0)[0]
    assert_is_gradient(metric, np.random.default_rng(1).normal(size=base.shape), base)


def test_a_gradient_that_is_not_finite_is_named():
    with pytest.raises(InvalidPointError, match="Sample 1 of gradient is not finite"):
        Round(Sphere(1)).riemannian_gradient([[0, 1], [np.nan, 0]], [1, 0])
