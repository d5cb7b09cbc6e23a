"""Homogeneous spaces and their invariant metrics."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA, TangentSpace
from geodesica.manifolds import (
    SE3,
    SO3,
    EuclideanSpace,
    HomogeneousSpace,
    InvalidPointError,
    Lines,
    NoInvariantMetricError,
    OrientedPoints,
    Sphere,
    make_pose,
)
from geodesica.metrics import (
    Euclidean,
    HomogeneousMetric,
    LeftInvariant,
    OrientedPointChart,
    OrientedPointMetric,
    PrincipalChart,
    ProductMetric,
    Round,
)
from geodesica.testing import check_metric


def move(pose, x):
    return (pose[..., :3, :3] @ x[..., None])[..., 0] + pose[..., :3, 3]


def translation(x):
    return make_pose(np.eye(3), x)


def turn(rotation, x):
    return (rotation @ x[..., None])[..., 0]


def frame_on(x):
    frames = np.linalg.qr(x[..., None], mode="complete").Q
    frames *= np.sign(np.vecdot(frames[..., 0], x))[..., None, None]
    frames[..., 2] *= np.linalg.det(frames)[..., None]
    return frames


POINTS = HomogeneousSpace(SE3(), move, np.zeros(3), translation)
DIRECTIONS = HomogeneousSpace(SO3(), turn, [1, 0, 0], frame_on)
POSES = HomogeneousSpace(SE3(), np.matmul, np.eye(4), SE3().projection)
ORIENTED = HomogeneousMetric(OrientedPoints())
PAIRS = [
    (ORIENTED, ProductMetric(Euclidean(EuclideanSpace(3)), Round(Sphere(2)))),
    (OrientedPointMetric(3), HomogeneousMetric(OrientedPoints(), OrientedPointChart(3))),
    (HomogeneousMetric(POINTS, PrincipalChart(np.positive, np.positive)), Euclidean(EuclideanSpace(3))),
    (HomogeneousMetric(DIRECTIONS, Round(Sphere(2)).chart([1, 0, 0])), Round(Sphere(2))),
    (HomogeneousMetric(POSES, LeftInvariant(SE3(), 2).chart(np.eye(4))), LeftInvariant(SE3(), 2)),
]


@pytest.mark.parametrize(
    ("metric", "known"), PAIRS, ids=["oriented points", "closed form", "points", "directions", "poses"]
)
def test_known_geometries_are_recovered(metric, known, rng):
    space = metric.manifold
    assert space.dim == known.manifold.dim
    a, b, g = space.random_point(4, 0), space.random_point(4, 1), space.group.random_point(4, 2)
    check_metric(metric, a)
    assert_allclose(metric.log(a, b), known.log(a, b), atol=1e-10)
    assert_allclose(metric.dist(space.act(g, a), space.act(g, b)), known.dist(a, b), rtol=1e-12)
    assert_allclose(metric.scalar_curvature(a[0]), known.scalar_curvature(a[0]), atol=1e-3)
    points = metric.chart(a[0]).from_coords(rng.normal(0, 0.2, (50, space.dim)))
    assert_allclose(FrechetMean(metric).fit(points).mean_, known.mean(points), atol=1e-9)
    assert_allclose(metric.fit_mean(points).variance, known.fit_mean(points).variance)
    assert_allclose(*(TangentPCA(each).fit(points).explained_variance_ for each in (metric, known)))
    assert_allclose(TangentSpace(metric).fit_transform(points).mean(axis=0), 0, atol=1e-9)
    assert_allclose(*(RiemannianGaussian(each).fit(points).score(points) for each in (metric, known)), atol=0.01)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_units_and_the_origin_do_not_matter(unit, rng):
    points = ORIENTED.chart(OrientedPoints().random_point(1, 0)[0]).from_coords(rng.normal(0, 0.3, (30, 5)))
    scale, shift = np.repeat([unit, 1], 3), np.repeat([1e4, 0], 3)
    metric = HomogeneousMetric(OrientedPoints(), OrientedPointChart(length_scale=unit))
    moved = (points + shift) * scale
    assert_allclose(metric.mean(moved) / scale - shift, ORIENTED.mean(points), atol=1e-8)
    assert_allclose(metric.log(moved, moved[0]) / scale, ORIENTED.log(points, points[0]), atol=1e-9)
    moved[4, 3:] *= 1.1
    with pytest.raises(InvalidPointError, match=r"Sample 4 .* not a unit vector"):
        metric.log(moved, moved[0])


def test_lines_have_no_invariant_metric():
    assert Lines().dim == 4
    assert_allclose(Lines().validate([1, 2, 3, 0, 0, 1]), [1, 2, 0, 0, 0, 1])
    with pytest.raises(NoInvariantMetricError, match=r"not compact.*translation along a line"):
        HomogeneousMetric(Lines())


def test_planes_have_none_either():
    def move_plane(pose, plane):
        normal = turn(pose[..., :3, :3], plane[..., :3])
        return np.concatenate([normal, plane[..., 3:] + np.vecdot(normal, pose[..., :3, 3])[..., None]], axis=-1)

    def place(plane):
        frames = frame_on(plane[..., :3])
        return make_pose(frames, plane[..., 3:] * frames[..., 0])

    with pytest.raises(NoInvariantMetricError, match="shears"):
        HomogeneousSpace(SE3(), move_plane, [1, 0, 0, 0], place).check_invariant_metric()


def test_an_origin_away_from_zero():
    HomogeneousSpace(SE3(), move, [3, -20, 1], lambda x: translation(x - [3, -20, 1])).check_invariant_metric()


@pytest.mark.parametrize(
    ("chart", "message"),
    [
        (None, "Choose one"),
        (PrincipalChart(lambda x: x * [1, 2, 3], lambda c: c / [1, 2, 3]), "fixes the origin"),
        (PrincipalChart(lambda x: 2 * x, np.positive), "undo"),
        (PrincipalChart(lambda x: x[..., :2], np.positive), "3 coordinates"),
        (
            PrincipalChart(lambda x: x * np.vecdot(x, x)[..., None], lambda c: c / np.cbrt(np.vecdot(c, c))[..., None]),
            "geodesics",
        ),
    ],
)
def test_wrong_charts_are_refused(chart, message):
    with pytest.raises(ValueError, match=message):
        HomogeneousMetric(POINTS, chart)


def test_wrong_actions_and_placements_are_refused():
    with pytest.raises(ValueError, match="placement"):
        HomogeneousSpace(SE3(), move, np.zeros(3), lambda x: translation(-x))
    with pytest.raises(ValueError, match="a∘b"):
        HomogeneousSpace(SO3(), lambda g, x: turn(g.mT, x), [1, 0, 0], frame_on)


def test_values():
    copy = pickle.loads(pickle.dumps(ORIENTED))
    assert (copy, hash(copy)) == (ORIENTED, hash(ORIENTED))
    assert HomogeneousMetric(OrientedPoints(), OrientedPointChart(2)) != ORIENTED


@pytest.mark.parametrize(("kind", "argument"), [(OrientedPointMetric, 2.0), (HomogeneousMetric, OrientedPoints())])
def test_a_subclass_can_rescale_the_metric(kind, argument):
    class Doubled(kind):
        def inner_product(self, u, v, base_point):
            return 4 * super().inner_product(u, v, base_point)

    points = OrientedPoints().random_point(4, 0)
    assert_allclose(Doubled(argument).pairwise_dist(points), 2 * kind(argument).pairwise_dist(points))


def test_the_principal_chart_refuses_other_shapes():
    with pytest.raises(ValueError, match=r"points must have shape \(\.\.\., 6\)"):
        OrientedPointChart().to_coords(np.ones((4, 5)))
    with pytest.raises(ValueError, match=r"coords must have shape \(\.\.\., 5\)"):
        OrientedPointChart().from_coords(np.ones((4, 4)))
