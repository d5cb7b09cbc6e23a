import numpy as np
import pytest
from geometries import BUILT_IN, PLAIN, sample

from geodesica.manifolds import SO3, SPD, Sphere
from geodesica.metrics import BiInvariant, Euclidean, ProductMetric, QuotientMetric, Round
from geodesica.metrics.core.hessian import hessian_by_differences

OTHERS = [
    Round(Sphere(3)),
    ProductMetric(Round(Sphere(2)), BiInvariant(SO3())),
    QuotientMetric(Round(Sphere(2)), [-np.eye(3)]),
]


@pytest.mark.parametrize("metric", [*BUILT_IN, *PLAIN, *OTHERS], ids=repr)
def test_hessian_is_the_second_derivative_along_geodesics(metric, rng):
    points, weights = sample(metric, 6, rng), rng.random(6)
    chart = metric.chart(metric.mean(points))
    hessian = chart.hessian(chart.to_coords(points), weights)
    for direction in rng.normal(size=(3, chart.dim)):
        path = chart.from_coords(1e-3 * np.outer([-1, 0, 1], direction))
        halves = 0.5 * metric.squared_dist(path[:, None], points) @ weights
        assert direction @ hessian @ direction == pytest.approx(np.diff(halves, 2)[0] / 1e-6, rel=1e-4)


def test_a_sample_on_the_cut_locus_is_no_spike():
    chart = BiInvariant(SO3()).chart(np.eye(3))
    coords, weights = np.array([[0.5, 0, 0], [0, 1, 0], [0, 0, np.pi - 1e-9]]), np.ones(3)
    assert abs(hessian_by_differences(chart, coords, weights) - chart.hessian(coords, weights)).max() < 1.01


def test_shapes_are_checked():
    chart = Euclidean(SPD(2)).chart(np.eye(2))
    with pytest.raises(ValueError, match=r"\(N, 3\)"):
        chart.hessian(np.zeros(3))
    with pytest.raises(ValueError, match="weights must have shape"):
        chart.hessian(np.zeros((2, 3)), [1.0])
