"""Hyperbolic space, subspaces, frames, shapes, SO(n) and SE(n): against geomstats, mpmath and known angles."""

import pickle

import numpy as np
import pytest
from geometries import CURVED
from geomstats.geometry import grassmannian, hyperboloid, poincare_ball, pre_shape, stiefel
from geomstats.geometry.special_euclidean import SpecialEuclidean
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from numpy.testing import assert_allclose
from optional import needs, optional
from scipy.linalg import block_diag, expm

from geodesica.learning import (
    FrechetMean,
    GeodesicRegression,
    KMeans,
    OutlierDetector,
    RiemannianGaussian,
    TangentPCA,
    Uniform,
    two_sample_test,
)
from geodesica.manifolds import (
    SE,
    SE3,
    SO,
    SO3,
    Grassmann,
    Hyperboloid,
    InvalidPointError,
    KendallShapes,
    PoincareBall,
    Stiefel,
)
from geodesica.metrics import (
    BiInvariant,
    Canonical,
    Chart,
    Hyperbolic,
    LeftInvariant,
    PrincipalAngles,
    Procrustes,
    RightInvariant,
)
from geodesica.optimize import minimize
from geodesica.plot import disc_figure, shape_modes_figure
from geodesica.testing import check_metric

mp = optional("mpmath")
SHAPES = Procrustes(KendallShapes(6, 3))


def near(metric, distance, count=3):
    base = metric.manifold.random_point(1, 5)[0]
    coords = np.random.default_rng(1).normal(size=(count, metric.manifold.dim))
    return metric.chart(base).from_coords(distance * coords / np.linalg.norm(coords, axis=1, keepdims=True)), base


@pytest.mark.parametrize(
    "metric", [SHAPES, PrincipalAngles(Grassmann(5, 3)), Canonical(Stiefel(5, 2)), RightInvariant(SE(4), 2)], ids=repr
)
def test_laws_and_volumes_at_other_sizes(metric):
    points, base = near(metric, 0.6)
    check_metric(metric, points)
    chart = metric.chart(base)
    coords = chart.to_coords(points)
    assert_allclose(chart.log_volume_density(coords), Chart.log_volume_density(chart, coords), atol=1e-6)
    assert_allclose(chart.hessian(coords), Chart.hessian(chart, coords), atol=1e-6)


@pytest.mark.parametrize(
    ("metric", "volume"),
    [
        (PrincipalAngles(Grassmann(3, 1)), 2 * np.pi),  # half a sphere
        (Procrustes(KendallShapes(4, 2)), np.pi**2 / 2),  # the complex projective plane
        (Procrustes(KendallShapes(3, 3)), np.pi / 2),  # half a sphere of radius ½
    ],
    ids=repr,
)
def test_known_volumes(metric, volume):
    assert Uniform(metric).volume == pytest.approx(volume, rel=1e-3)


@pytest.mark.parametrize("metric", [PrincipalAngles(Grassmann(4, 2)), Procrustes(KendallShapes(4, 3))], ids=repr)
def test_estimators_do_not_see_which_matrix_stands_for_a_point(metric, rng):
    labels, coords = np.arange(20) % 2, rng.normal(0, 0.02, (20, metric.manifold.dim))
    coords[:, 0] += 0.2 * labels
    points = metric.chart(metric.manifold.random_point(1, 1)[0]).from_coords(coords)
    turned = points @ SO(points.shape[-1]).random_point(20, 0)
    for result in (
        lambda X: TangentPCA(metric).fit(X).explained_variance_,
        lambda X: RiemannianGaussian(metric).fit(X).score(X),
        lambda X: GeodesicRegression(metric).fit(labels, X).score(labels, X),
        lambda X: two_sample_test(metric, X[::2], X[1::2], random_state=0).statistic,
    ):
        assert_allclose(result(turned), result(points), rtol=1e-4)
    assert abs(np.corrcoef(KMeans(metric, 2, random_state=0).fit(turned).labels_, labels)[0, 1]) > 0.999


@needs("dask")
@pytest.mark.parametrize("metric", CURVED, ids=repr)
def test_chunks(metric):
    points = near(metric, 0.2, 8)[0]
    chunks = optional("dask.array", package="dask").from_array(points, chunks=(5, *points.shape[1:]))
    assert metric.dist(FrechetMean(metric).fit(chunks).mean_, metric.mean(points)) < 1e-9


@needs("torch")
def test_gradients_of_shapes_in_space(no_differences):
    from gradients import assert_differentiates, calls_of

    points = SHAPES.manifold.projection(near(SHAPES, 0.2, 4)[0] * [1, 1, 0])
    for name, (function, *arrays) in calls_of(SHAPES, points).items():
        if name not in ("parallel_transport", "translate"):  # which are integrated in NumPy
            assert_differentiates(name, function, arrays, tolerance=1e-4 if name == "mean" else 1e-6)


def test_figures_refuse_what_they_cannot_draw():
    points = Hyperboloid(2).random_point(3, 0)
    assert_allclose(disc_figure(points).axes[0].collections[1].get_offsets(), Hyperboloid(2).to_ball(points))
    for message, call in {
        "edges must be pairs": lambda: disc_figure(points, edges=[[0, 3]]),
        "labels must have shape": lambda: disc_figure(points, [0]),
        "of KendallShapes": lambda: shape_modes_figure(TangentPCA(Hyperbolic(Hyperboloid(2))).fit(points)),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def peer_shapes():
    space = pre_shape.PreShapeSpace(6, 3)
    space.equip_with_group_action("rotations")
    space.equip_with_quotient()
    return space.quotient


@pytest.mark.parametrize(
    ("metric", "space", "scale"),
    [
        (Hyperbolic(Hyperboloid(3)), lambda: hyperboloid.Hyperboloid(3), 1),
        (Hyperbolic(PoincareBall(3)), lambda: poincare_ball.PoincareBall(3), 1),
        (PrincipalAngles(Grassmann(5, 2)), lambda: grassmannian.Grassmannian(5, 2), 2**0.5),
        (Canonical(Stiefel(5, 2)), lambda: stiefel.Stiefel(5, 2), 1),
        (SHAPES, peer_shapes, 1),
        (BiInvariant(SO(4)), lambda: SpecialOrthogonal(4), 1),
        (LeftInvariant(SE(2), 2**0.5), lambda: SpecialEuclidean(2), 2**0.5),
    ],
    ids=lambda value: repr(value) if hasattr(value, "dist") else "",
)
def test_geomstats_agrees(metric, space, scale):
    (points, base), peer = near(metric, 0.7, 2), space().metric
    logs, distances = metric.log(points, base), metric.dist(points, base)
    if isinstance(metric, PrincipalAngles):  # its points are projectors
        points, base, logs = points @ points.mT, base @ base.T, logs @ base.T + base @ logs.mT
    assert_allclose(logs, peer.log(points, base), atol=1e-7)
    assert_allclose(scale * distances, peer.dist(points, base), atol=1e-7)


def exact_dist(manifold, a, b):
    """That of the points nearest to the arrays, in 100 digits."""
    with mp.workdps(100):
        x, y = (mp.matrix(array.tolist()) for array in (a, b))
        if isinstance(manifold, PoincareBall):
            return float(mp.acosh(1 + 2 * mp.norm(x - y) ** 2 / (1 - mp.norm(x) ** 2) / (1 - mp.norm(y) ** 2)))
        if isinstance(manifold, Hyperboloid):
            x[0] = y[0] = 0
            return float(mp.acosh(mp.sqrt((1 + mp.norm(x) ** 2) * (1 + mp.norm(y) ** 2)) - (x.T * y)[0]))
        if isinstance(manifold, KendallShapes):
            x, y = ((z := each - mp.ones(len(a)) * each / len(a)) / mp.mnorm(z, "f") for each in (x, y))
            values = mp.svd_r(x.T * y, compute_uv=False)
            return float(mp.acos(sum(values) - 2 * min(values) * (mp.det(x.T * y) < 0)))
        x, y = (left * right for left, _, right in map(mp.svd_r, (x, y)))
        if isinstance(manifold, Grassmann):
            return float(mp.norm([mp.acos(value) for value in mp.svd_r(x.T * y, compute_uv=False)]))
        # For close frames and rotations, the chord has the length of the arc to second order.
        return float(mp.sqrt(mp.mnorm(y - x, "f") ** 2 - mp.mnorm(x.T * (y - x), "f") ** 2 / 2))


@needs("mpmath")
@pytest.mark.parametrize(
    "metric",
    [
        *(Hyperbolic(model(3)) for model in (Hyperboloid, PoincareBall)),
        *(PrincipalAngles(Grassmann(5, 2)), Canonical(Stiefel(5, 2)), BiInvariant(SO(4))),
        *(SHAPES, Procrustes(KendallShapes(4, 2))),
    ],
    ids=repr,
)
def test_nearly_equal_points(metric):
    points, base = near(metric, 1e-8, 2)
    if hasattr(metric.manifold, "align"):
        points[1] = points[1] @ SO(base.shape[1]).random_point(1, 0)[0]
    expected = [exact_dist(metric.manifold, point, base) for point in points]
    assert_allclose(metric.dist(points, base), expected, rtol=1e-12)
    assert_allclose(metric.norm(metric.log(points, base), base), expected, rtol=1e-12)
    assert metric.dist(base, base) == 0


@needs("mpmath")
@pytest.mark.parametrize("model", [Hyperboloid(3), PoincareBall(3)], ids=repr)
def test_far_hyperbolic_points(model, rng):
    metric, directions = Hyperbolic(model), rng.normal(size=(5, 3))
    radii = np.array([0, 1, 3, 15, 30.0])
    chart = metric.chart(model.projection(np.zeros(model.point_shape)))
    points = chart.from_coords(directions * (radii / np.linalg.norm(directions, axis=1))[:, None])
    assert_allclose(metric.dist(points, points[0]), radii, rtol=1e-4)  # the ball rounds the farthest by that much
    for k, base in enumerate(points):
        others = np.delete(points, k, axis=0)
        expected = [exact_dist(model, other, base) for other in others]
        assert_allclose(metric.dist(others, base), expected, rtol=1e-12)
        assert_allclose(np.linalg.norm(metric.chart(base).to_coords(others), axis=1), expected, rtol=1e-12)
    on_axis = chart.from_coords([[-15.0, 0, 0], [15, 0, 0], [18, 0, 0]])
    assert_allclose(chart.to_coords(metric.mean(on_axis)), [6, 0, 0], atol=1e-7)
    with pytest.raises(InvalidPointError, match="Sample 1 of tangent_vec is so long"):
        metric.exp(chart.to_tangent([[1, 0, 0], [800, 0, 0]]), points[0])


def test_the_models_are_isometric():
    ball, sheet = PoincareBall(3), Hyperboloid(3)
    points = ball.random_point(4, 0)
    lifted = ball.to_hyperboloid(points)
    assert_allclose(sheet.to_ball(lifted), points)
    coords = Hyperbolic(ball).chart(points[0]).to_coords(points)
    assert_allclose(Hyperbolic(sheet).chart(lifted[0]).to_coords(lifted), coords, atol=1e-14)


@pytest.mark.parametrize("angles", [[0, 0, 1], [0, 1e-9, np.pi / 2], [np.pi / 2] * 3, [1, 1, np.pi / 2 - 1e-9]])
def test_principal_angles_of_zero_and_a_quarter_turn(angles):
    metric, turns = PrincipalAngles(Grassmann(6, 3)), SO(6).random_point(20, 0)  # enough for the batched SVD
    a, b = (
        turns[..., :3],
        (turns[..., :3] * np.cos(angles) + turns[..., 3:] * np.sin(angles)) @ SO3().random_point(20, 0),
    )
    logs = metric.log(b, a)
    assert_allclose(np.linalg.svdvals(logs)[:, ::-1] - angles, 0, atol=1e-13)
    assert metric.dist(metric.exp(logs, a), b).max() < 1e-13


@pytest.mark.parametrize("gaps", [[0, 0, 0], [0, 0, 2], [1e-9, 2e-9, 0], [1e-4, 1e-13, 3], [0.08, 0.08, 0.07]])
def test_half_turns_in_several_planes(gaps):
    metric, angles, axes = BiInvariant(SO(7)), np.pi - np.array(gaps), SO(7).random_point(5, 0)
    turn = block_diag(*[[[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in angles], 1)
    points = np.concatenate([axes @ turn @ axes.mT, [turn.round(15)]])
    assert_allclose(metric.dist(points, np.eye(7)), np.linalg.norm(angles), rtol=1e-12)
    assert_allclose(expm(metric.log(points, np.eye(7))), points, atol=1e-11)


def test_groups(rng):
    assert (SO(3), SE(3)) == (SO3(), SE3())
    assert pickle.loads(pickle.dumps(SE(4))) == SE(4) != SE(2)
    group, twists = SE(4), 0.5 * rng.normal(size=(3, 10))
    poses = group.group_exp(twists)
    assert_allclose(poses, expm(group.hat(twists)), atol=1e-13)
    assert_allclose(group.group_log(poses), twists, atol=1e-13)
    assert_allclose(group.adjoint(poses), expm(group.ad(twists)), atol=1e-12)
    assert_allclose(SE(2).act(SE(2).group_exp([np.pi / 2, 0, 0]), [1, 0]), [0, 1], atol=1e-15)


@needs("mpmath")
@pytest.mark.parametrize("squeeze", [[1, 1, 1], [1, 1, 0], [1, 1, 1e-7], [1, 1e-4, 1e-4], [1, 0, 0]])
def test_flat_and_mirrored_shapes(squeeze, rng):
    space, turn = SHAPES.manifold, SO3().random_point(1, 0)[0]
    base, other = space.projection(rng.normal(size=(2, 6, 3)) * squeeze)
    points = np.array([other, -base, space.random_point(1, 0)[0]]) @ turn
    expected = [exact_dist(space, point, base) for point in points]
    assert_allclose(SHAPES.dist(points, base), expected, rtol=1e-11, atol=1e-14)
    assert SHAPES.dist(SHAPES.exp(SHAPES.log(points, base), base), points).max() < 1e-10
    if squeeze[1] == 0:
        with pytest.raises(InvalidPointError, match="singular there"):
            SHAPES.chart(base).to_coords(points)


def test_a_triangle_is_farthest_from_its_mirror_image():
    metric, angles = Procrustes(KendallShapes(3, 2)), np.arange(3) * 2 * np.pi / 3
    triangle = metric.manifold.projection(1e7 + np.column_stack([np.cos(angles), np.sin(angles)]))
    assert metric.norm(metric.log(triangle * [1, -1], triangle), triangle) == pytest.approx(np.pi / 2)


@pytest.mark.parametrize(
    "metric", [PrincipalAngles(Grassmann(4, 2)), Canonical(Stiefel(4, 2)), BiInvariant(SO(4))], ids=repr
)
def test_long_vectors(metric):
    points, base = near(metric, 1, 1)
    vector = metric.log(points[0], base)
    assert metric.manifold.defect(metric.exp(1e4 * vector, base), base.dtype) < 1e-10
    with pytest.raises(InvalidPointError, match="Sample 1 of tangent_vec turns by over"):
        metric.exp([vector, 1e16 * vector], base)
    assert np.isnan(metric.unchecked.exp(1e16 * vector, base)).any()  # a search may probe there


@pytest.mark.parametrize("metric", [BiInvariant(SO(2)), RightInvariant(SE(2))], ids=repr)
def test_a_group_among_the_predictors_is_no_burst_of_motion(metric, rng):
    t, slopes = np.c_[rng.uniform(size=40), np.arange(40) % 2], 0.2 * rng.normal(size=(2, metric.manifold.dim))
    coords = (t - t.mean(axis=0)) @ slopes + rng.normal(scale=0.002, size=(40, metric.manifold.dim))
    model = GeodesicRegression(metric).fit(t, metric.chart(metric.manifold.identity).from_coords(coords))
    assert_allclose(metric.norm(model.velocity_, model.center_), np.linalg.norm(slopes, axis=1), atol=0.01)


@pytest.mark.parametrize("metric", [PrincipalAngles(Grassmann(9, 4)), Canonical(Stiefel(5, 5))], ids=repr)
@pytest.mark.parametrize("length", [1e-9, 1e-3, 0.5, 3.1])
def test_a_step_of_one_frame_ends_at_the_polar_factor(metric, length, rng):
    base = metric.manifold.random_point(1, 7)[0]
    one, stack = metric.moving_frame(base), metric.moving_frame(base[None])
    assert_allclose(row := one.project(entries := rng.normal(size=base.size)), stack.project(entries), atol=1e-14)
    row *= length / np.linalg.norm(row)
    assert_allclose(one.moved(row).point, metric.manifold.projection(base + stack.tangent(row)[0]), 0, 1e-14)


def test_projectors_become_bases(rng):
    metric, bases = PrincipalAngles(Grassmann(5, 2)), Grassmann(5, 2).random_point(4, 0)
    assert metric.dist(metric.manifold.projection(bases @ bases.mT), bases).max() < 1e-14
    with pytest.raises(ValueError, match="Turn projectors into bases"):
        metric.mean(bases @ bases.mT)
    for other in np.diag([1, 1, 1, 0, 0]), rng.normal(size=(5, 5)):
        with pytest.raises(InvalidPointError, match="Sample 1 of array is square, but no symmetric projector of rank"):
            metric.manifold.projection([bases[0] @ bases[0].T, other])


@pytest.mark.parametrize("metric", CURVED, ids=repr)
def test_regions_and_outliers(metric, rng):
    chart = metric.chart(base := metric.manifold.random_point(1, 5)[0])
    coords, axis = rng.normal(scale=0.03, size=(40, chart.dim)), np.eye(chart.dim)[0]
    points, far = chart.from_coords(coords), chart.from_coords(0.5 * axis)
    if hasattr(metric.manifold, "align"):
        points = points @ SO(base.shape[1]).random_point(40, 0)
    average = coords.mean(axis=0)
    region = FrechetMean(metric).fit(points).confidence_region()
    assert_allclose(region.t_squared(base), 40 * average @ np.linalg.solve(np.cov(coords.T), average), rtol=1e-6)
    assert not region.contains(far)
    assert list(OutlierDetector(metric).fit_predict([*points, far])) == [1] * 40 + [-1]


@pytest.mark.parametrize("metric", [PrincipalAngles(Grassmann(5, 2)), Canonical(Stiefel(5, 2))], ids=repr)
def test_moving_frames(metric, rng):
    start, slopes = metric.manifold.random_point(1, 0)[0], rng.normal(size=(5, 2))
    frame = metric.moving_frame(start)
    row, other = (frame.project(entries) for entries in rng.normal(size=(2, 10)))
    vector, bend = frame.tangent(row), frame.bend(slopes)
    heights = (slopes * metric.exp(np.multiply.outer([-1e-4, 0, 1e-4], vector), start)).sum(axis=(1, 2))
    assert_allclose(row @ row, metric.inner_product(vector, vector, start))
    assert_allclose([row @ bend(row), row @ bend(other)], [np.diff(heights, 2)[0] / 1e-8, other @ bend(row)], rtol=1e-5)
    weights = np.outer(np.arange(5.0), [1, 1 + isinstance(metric, Canonical)])
    found = minimize(lambda X: (weights * X**2).sum(), start, metric, lambda X: 2 * weights * X)
    assert_allclose(found.x @ found.x.T, np.diag([1, 1, 0, 0, 0]), atol=1e-5)


def test_frames_far_apart():
    metric, base = Canonical(Stiefel(5, 2)), np.eye(5, 2)
    assert_allclose(metric.dist([-base, base * [1, -1], base[:, ::-1]], base), np.pi)
    points = metric.manifold.random_point(40, 0)
    assert_allclose(metric.exp(metric.log(points, base), base), points, atol=1e-11)
    assert_allclose(metric.dist(points, base), metric.dist(base, points), rtol=1e-10)
    square = Canonical(Stiefel(3, 3))
    for call in (square.log, square.dist):
        with pytest.raises(InvalidPointError, match=r"Sample 1 .* opposite handedness"):
            call([np.eye(3), -np.eye(3)], np.eye(3))


@pytest.mark.parametrize(
    ("manifold", "spoil", "cause"),
    [
        (Hyperboloid(2), np.negative, "Put the time first"),
        (PoincareBall(2), lambda _: [0, 1], "not inside the unit ball"),
        (Grassmann(4, 2), lambda x: 2 * x, "orthonormalise it"),
        (Stiefel(4, 2), lambda x: x[:, [0, 0]], "orthonormalise it"),
        (KendallShapes(4, 2), lambda x: x + 1, "Centre and scale"),
        (SO(4), lambda x: x * [1, 1, 1, -1], "is a reflection"),
        (SE(2), np.transpose, "transpose the matrix"),
    ],
    ids=lambda value: repr(value) if hasattr(value, "dim") else "",
)
def test_refusals(manifold, spoil, cause):
    points = manifold.random_point(3, 0)
    assert manifold.defect(manifold.validate(points.round(4)), points.dtype).max() < 1e-14
    for flaw, message in [(spoil(points[1]), cause), (np.nan, "not finite"), (np.inf, "not finite")]:
        points[1] = flaw
        with pytest.raises(InvalidPointError, match=f"Sample 1 of points .*{message}"):
            manifold.validate(points)


def test_degenerate_arrays_have_no_projection():
    for manifold, cause in [(Grassmann(4, 2), "dependent columns"), (KendallShapes(4, 2), "no shape")]:
        with pytest.raises(InvalidPointError, match=f"Sample 1 of array .*{cause}"):
            manifold.projection([np.eye(4, 2), np.ones((4, 2))])


def test_a_mean_of_lines_is_certified_only_if_it_is_the_lowest():
    """Lines in the plane, whose variance is known on a grid. Each sample leads to some local minimum."""
    metric, angles = PrincipalAngles(Grassmann(2, 1)), np.array([0, 0.1, 1.2, 1.3, 2.1])
    lines = np.stack([np.cos(angles), np.sin(angles)], axis=-1)[..., None]
    lowest = (((angles - np.linspace(0, np.pi, 10_000)[:, None] + np.pi / 2) % np.pi - np.pi / 2) ** 2).mean(1).min()
    for start in lines:
        assert_allclose(metric.fit_mean(lines, init=start).variance, lowest, rtol=1e-6)


def test_noisy_subspaces_need_no_other_starts(rng, monkeypatch):
    monkeypatch.setattr("geodesica.metrics.core.means.search.Search.restart", lambda *_: pytest.fail("restarted"))
    metric = PrincipalAngles(Grassmann(100, 5))
    assert metric.fit_mean(metric.manifold.projection(np.eye(100, 5) + 0.1 * rng.normal(size=(200, 100, 5)))).converged
