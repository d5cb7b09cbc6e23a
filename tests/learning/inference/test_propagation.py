import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import PlainAffine, PlainRotations, PlainRound, PlainSphere

from geodesica.learning import apply_uncertain, compose_uncertain, invert_uncertain, propagate
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LeftInvariant

LINE, SPACE, POSES = Euclidean(EuclideanSpace(1)), Euclidean(EuclideanSpace(3)), LeftInvariant(SE3())


def random_covariance(rng, dim, size, rank=None):
    factor = size * rng.normal(size=(dim, rank or dim))
    return factor @ factor.T


def assert_same_covariance(actual, expected, tolerance):
    deviations = np.sqrt(np.diag(expected))
    assert_allclose((actual - expected) / np.outer(deviations, deviations), 0, atol=tolerance)


@pytest.mark.parametrize("group", [SO3(), SE3(), PlainRotations()], ids=repr)
def test_closed_forms_match_monte_carlo(group, rng):
    a, b = ((mean, random_covariance(rng, group.dim, 0.01)) for mean in group.random_point(2, rng))
    x, y = (group.compose(m, group.group_exp(rng.multivariate_normal(0 * c[0], c, 20_000))) for m, c in (a, b))
    for result, draws in [
        (compose_uncertain(group, a, b), group.compose(x, y)),
        (invert_uncertain(group, a), group.inverse(x)),
    ]:
        twists = group.group_log(group.compose(group.inverse(result.mean), draws))
        assert_same_covariance(result.covariance, twists.T @ twists / len(twists), 0.04)
    if not isinstance(group, PlainRotations):
        point, blur = np.array([1.0, -2, 3]), random_covariance(rng, 3, 0.03)
        result = apply_uncertain(group, a, point, blur)
        offsets = group.act(x, rng.multivariate_normal(point, blur, len(x))) - result.mean
        assert_same_covariance(result.covariance, offsets.T @ offsets / len(x), 0.04)


@pytest.mark.parametrize("size", [1e-14, 1e-3, 10])
@pytest.mark.parametrize(("length", "rank"), [(1, 6), (1, 2), (1e5, 6)])
def test_differences_match_closed_forms(size, length, rank, rng):
    group, means = SE3(), SE3().random_point(2, rng)
    means[:, :3, 3] *= length
    a, b = ((mean, random_covariance(rng, 6, size, rank)) for mean in means)
    result = propagate(group.compose, *zip(a, b, strict=True), [POSES, POSES])
    assert_allclose(result.mean, means[0] @ means[1])
    assert_same_covariance(result.covariance, compose_uncertain(group, a, b, first_order=True).covariance, 1e-5)
    assert_same_covariance(propagate(np.linalg.inv, *a, POSES).covariance, invert_uncertain(group, a).covariance, 1e-5)
    points = rng.normal(size=(4, 3))
    moved = propagate(lambda pose: group.act(pose, points), *a, POSES, SPACE)
    assert_allclose(moved.covariance, apply_uncertain(group, a, points).covariance, atol=1e-4 * size**2)


@pytest.mark.parametrize(
    ("turn", "deviations"), [(0, [1e-4, 1e-4, 0.03, 0.01, 0.01, 0.01]), (0.05, [0.02, 0.01, 0.03, 0.002, 0.01, 0.002])]
)
def test_a_long_chain_has_the_second_moments_of_its_draws(turn, deviations, rng):
    group = SE3()
    step, total, draws = group.group_exp([0, 0, turn, 1, 0, 0]), (np.eye(4), None), np.eye(4)
    for _ in range(50):
        total = compose_uncertain(group, total, (step, np.diag(deviations) ** 2))
        draws = draws @ step @ group.group_exp(rng.normal(size=(5000, 6)) * deviations)
    white = group.group_log(group.inverse(total.mean) @ draws) @ np.linalg.inv(np.linalg.cholesky(total.covariance)).T
    assert_allclose(white.T @ white / len(white), np.eye(6), atol=0.15)
    assert np.mean(np.vecdot(white, white) < 12.59) > 0.91


def test_closed_forms_broadcast(rng):
    poses, covariances = SE3().random_point(5, rng), np.array([random_covariance(rng, 6, 1) for _ in range(5)])
    together = compose_uncertain(SE3(), (poses[0], covariances), (poses[:2, None], None))
    alone = compose_uncertain(SE3(), (poses[0], covariances[3]), (poses[1], np.zeros((6, 6))))
    assert_allclose(together.mean[1, 3], alone.mean)
    assert_allclose(together.covariance[1, 3], alone.covariance)


@pytest.mark.parametrize("metric", [AffineInvariant(SPD(3)), PlainAffine(SPD(3))], ids=repr)
@pytest.mark.parametrize("scale", [1e-20, 1e9])
def test_the_main_axis_of_a_tensor_matches_monte_carlo(metric, scale, rng):
    def main_axis(tensors):
        axes = np.linalg.eigh(tensors).eigenvectors[..., -1]
        return axes * np.sign(axes[..., :1])

    sphere, mean = PlainRound(PlainSphere()), scale * np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])
    covariance = random_covariance(rng, 6, 0.002)
    result = propagate(main_axis, mean, covariance, metric, sphere)
    draws = metric.chart(mean).from_coords(rng.multivariate_normal(np.zeros(6), covariance, 20_000))
    assert_same_covariance(result.covariance, np.cov(sphere.chart(result.mean).to_coords(main_axis(draws)).T), 0.04)


@pytest.mark.parametrize(
    ("function", "at", "deviation", "slope"),
    [
        (math.exp, 0, 1e-12, 1),
        (math.log, 1e-9, 1, 1e9),
        (math.sin, 1, 1e4, math.cos(1)),
        (math.cos, 0, 0.1, 0),
        (math.sqrt, 4, 0, 0.25),
        (lambda x: np.float32(x) ** 2, 3, 0.1, 6),
    ],
)
def test_steps_suit_the_function(function, at, deviation, slope):
    result = propagate(lambda x: function(x[0]), [at], [[deviation**2]], LINE)
    assert_allclose(result.covariance, [[(slope * deviation) ** 2]], rtol=1e-3, atol=1e-40)


@pytest.mark.parametrize("rounded", [np.float32, lambda x: x.round(6)])
def test_a_function_that_rounds_its_value(rounded, rng):
    for at in [1, 2, 3, *rng.uniform(0, 5, 30)]:
        assert_allclose(propagate(lambda x: rounded(2 * x), [at], [[1e-4]], LINE).covariance, [[4e-4]], rtol=2e-3)


def test_bad_input():
    turns = BiInvariant(SO3())
    for covariance in (np.diag([1, 1, -1]), np.triu(np.ones((3, 3))), np.eye(2), np.full((3, 3), np.nan)):
        with pytest.raises(ValueError, match="covariance"):
            propagate(np.transpose, np.eye(3), covariance, turns)
        with pytest.raises(ValueError, match="covariance of transform"):
            invert_uncertain(SO3(), (np.eye(3), covariance))
    with pytest.raises(ValueError, match="pass out_metric"):
        propagate(lambda rotation: rotation[0], np.eye(3), np.eye(3), turns)
    with pytest.raises(ValueError, match="pair"):
        invert_uncertain(SO3(), np.eye(3))
