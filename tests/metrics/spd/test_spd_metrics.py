"""The Bures–Wasserstein and log-Cholesky metrics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional

from geodesica._kernels.linalg.packing import pack
from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA, TangentSpace
from geodesica.manifolds import SO3, SPD
from geodesica.metrics import BuresWasserstein, Chart, LogCholesky, RiemannianMetric
from geodesica.testing import check_metric

mpmath = optional("mpmath")

both = pytest.mark.parametrize("kind", [BuresWasserstein, LogCholesky])


def close(actual, expected, tolerance=1e-12):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(np.asarray(expected)).max())


def conditioned(rng, n, kappa):
    axes = np.linalg.qr(rng.normal(size=(n, n))).Q
    matrix = axes * np.geomspace(1, 1 / kappa, n) @ axes.T
    return (matrix + matrix.T) / 2


def around(rng, base, spread, count):
    n = len(base)
    roots = np.linalg.cholesky(base) @ (np.eye(n) + rng.normal(scale=spread / n**0.5, size=(count, n, n)))
    return roots @ roots.mT


def exact_bures(point, base):
    def root(matrix):
        values, vectors = mpmath.eigsy((matrix + matrix.T) / 2)
        return vectors * mpmath.diag(values.apply(mpmath.sqrt)) * vectors.T

    half = root(base)
    middle = root(half * point * half)
    moved = half**-1 * middle * half
    return moved + moved.T - 2 * base, sum((base + point - 2 * middle)[i, i] for i in range(base.rows))


def exact_cholesky(point, base):
    new, old = mpmath.cholesky(point), mpmath.cholesky(base)
    coords, change = new - old, new - old
    for i in range(base.rows):
        coords[i, i] = mpmath.log(new[i, i] / old[i, i])
        change[i, i] = old[i, i] * coords[i, i]
    return change * old.T + old * change.T, mpmath.mnorm(coords, "f") ** 2


def assert_exact(kind, point, base, tolerance):
    with mpmath.workdps(120):
        exact = exact_bures if kind is BuresWasserstein else exact_cholesky
        vector, square = exact(mpmath.matrix(point.tolist()), mpmath.matrix(base.tolist()))
    metric = kind(SPD(len(base)))
    close(metric.log(point, base), np.array(vector.tolist(), float), tolerance)
    close(metric.squared_dist(point, base), float(square), tolerance)
    close(metric.squared_dist(base, point), float(square), tolerance)


@both
@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize("scale", [1e-26, 1e-9, 1, 1e200])
@pytest.mark.parametrize("spread", [1e-12, 1e-5, 0.05, 0.5])
def test_log_and_distance_are_accurate_for_close_points_at_any_scale(rng, kind, n, scale, spread):
    base = scale * conditioned(rng, n, 10)
    assert_exact(kind, around(rng, base, spread, 1)[0], base, 5e-14)


@pytest.mark.parametrize("n", [3, 6])
@pytest.mark.parametrize("kappa", [1e3, 1e6, 1e10])
def test_bures_is_accurate_where_the_product_of_the_points_has_lost_its_small_eigenvalues(rng, n, kappa):
    base = conditioned(rng, n, kappa)
    for point in (conditioned(rng, n, kappa), around(rng, base, 0.3, 1)[0], around(rng, base, 1e-4, 1)[0]):
        assert_exact(BuresWasserstein, point, base, 1e-10)


@both
def test_points_of_very_different_sizes_and_rows_in_different_units(rng, kind):
    a, b = conditioned(rng, 4, 10), conditioned(rng, 4, 10)
    assert_exact(kind, 1e-20 * a, b, 1e-13)
    units = np.outer(*2 * [[1e-6, 1, 1e-9, 1e-3]])
    assert_exact(kind, units * around(rng, a, 0.3, 1)[0], units * a, 1e-12)


@both
@pytest.mark.parametrize("n", [1, 2, 3, 4, 9, 70, 131])
def test_maps_agree_with_each_other(kind, n):
    metric = kind(SPD(n))
    a, b = SPD(n).random_point(9, 0), SPD(n).random_point(9, 1)
    for base in (a, a[0]):
        vectors, chart = metric.log(b, base), metric.chart(base)
        coords = chart.to_coords(b)
        close(metric.exp(vectors, base), b)
        close(metric.norm(vectors, base), metric.dist(base, b))
        close(np.linalg.norm(coords, axis=-1), metric.dist(base, b))
        close(chart.from_coords(coords), b)
        close(chart.to_tangent(coords), vectors)
        close(chart.from_tangent(vectors), coords)
        close(metric.geodesic(base, b, 0.3), metric.exp(0.3 * vectors, base))
        assert chart.contains(coords).all()
    assert not metric.dist(a, a).any()
    assert not metric.log(a, a).any()


@both
@pytest.mark.parametrize("n", [3, 6])
def test_leading_axes_broadcast_and_may_be_empty(kind, n):
    metric = kind(SPD(n))
    a, b = SPD(n).random_point(2, 0), SPD(n).random_point(5, 1)
    operations = [
        metric.dist,
        metric.log,
        lambda x, y: metric.exp(0.1 * x, y),
        lambda x, y: metric.inner_product(x, y, y),
        lambda x, y: metric.geodesic(x, y, 0.3),
        lambda x, y: metric.parallel_transport(x, y, x),
        lambda x, y: metric.chart(y).to_coords(x),
        lambda x, y: metric.chart(y).from_coords(0.1 * pack(x)),
        lambda x, y: metric.chart(y).volume_density(0.1 * pack(x)),
    ]
    for operation in operations:
        looped = np.array([[operation(x, y) for y in b] for x in a])
        close(operation(a[:, None], b), looped)
        close(operation(a, b[:, None]), looped.swapaxes(0, 1))
        assert len(operation(a[:0], b[0])) == len(operation(a[0], b[:0])) == 0
    close(metric.pairwise_dist(a, b), metric.dist(a[:, None], b))


@both
@pytest.mark.parametrize("n", [3, 5])
def test_against_geomstats(kind, n):
    from geomstats.geometry.positive_lower_triangular_matrices import PositiveLowerTriangularMatrices
    from geomstats.geometry.pullback_metric import PullbackDiffeoMetric
    from geomstats.geometry.spd_matrices import CholeskyMap, SPDBuresWassersteinMetric, SPDMatrices

    space, metric = SPDMatrices(n, equip=False), kind(SPD(n))
    if kind is BuresWasserstein:
        space.equip_with_metric(SPDBuresWassersteinMetric)
    else:
        space.equip_with_metric(
            PullbackDiffeoMetric, diffeo=CholeskyMap(), image_space=PositiveLowerTriangularMatrices(n)
        )
    a, b, c = SPD(n).random_point(12, 0).reshape(3, 4, n, n)
    u, v = metric.log(b, a), metric.log(c, a)
    close(u, space.metric.log(b, a))
    close(metric.exp(u - v, a), space.metric.exp(u - v, a))
    close(metric.dist(a, b), space.metric.dist(a, b))
    close(metric.inner_product(u, v, a), space.metric.inner_product(u, v, a))


@both
@pytest.mark.parametrize("n", [1, 3, 4])
def test_volumes_equal_what_is_derived_from_exp_log_and_inner_product(kind, n):
    metric, points = kind(SPD(n)), SPD(n).random_point(6, 0)
    base, vectors = points[0], metric.log(points[1:], points[0])
    derived = Chart(metric, base)
    close(metric.volume_density(vectors, base), derived.volume_density(derived.from_tangent(vectors)), 1e-6)
    close(metric.log_volume_element(points), RiemannianMetric.log_volume_element(metric, points), 1e-10)


def test_bures_chart_has_the_default_basis_and_ends_where_the_map_turns_singular(rng):
    metric, base = BuresWasserstein(SPD(3)), conditioned(rng, 3, 30)
    chart, derived = metric.chart(base), Chart(metric, base)
    close(chart.to_tangent(np.eye(6)), derived.to_tangent(np.eye(6)))
    maps = SPD(3).random_point(20, 0) - 4 * np.eye(3)
    maps /= -np.linalg.eigvalsh(maps)[:, :1, None]
    edge = chart.from_tangent(maps @ base + base @ maps)
    assert chart.contains((1 - 1e-10) * edge).all()
    assert not chart.contains((1 + 1e-10) * edge).any()
    coords = rng.normal(scale=0.3, size=(100, 6))
    assert 10 < chart.contains(coords).sum() < 90
    assert_array_equal(chart.contains(coords), derived.contains(coords))
    assert np.isfinite(chart.log_volume_density(coords)).all()


@both
@pytest.mark.parametrize("n", [1, 3, 5])
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_laws(kind, n, scale):
    check_metric(kind(SPD(n)), scale * SPD(n).random_point(5, 0))


@both
@pytest.mark.parametrize("n", [2, 4])
def test_curvature_and_transport_equal_the_numerical_ones(kind, n):
    metric, (base, *others) = kind(SPD(n)), SPD(n).random_point(8, 0).reshape(4, 2, n, n)
    u, v, w = metric.log(others, base)
    numerical = RiemannianMetric.curvature(metric, u, v, w, base)
    assert_allclose(metric.curvature(u, v, w, base), numerical, atol=1e-6)
    assert_allclose(metric.ricci(u, v, base), RiemannianMetric.ricci(metric, u, v, base), rtol=1e-12)
    assert_allclose(metric.scalar_curvature(base), RiemannianMetric.scalar_curvature(metric, base), rtol=1e-12)
    assert (metric.sectional_curvature(u, v, base) >= 0).all()
    close(
        metric.parallel_transport(v, base, others[0]),
        RiemannianMetric.parallel_transport(metric, v, base, others[0]),
        1e-6,
    )


def test_bures_transport_against_geomstats():
    from geomstats.geometry.spd_matrices import SPDBuresWassersteinMetric, SPDMatrices

    space, (a, b, v) = SPDMatrices(3, equip=False), SPD(3).random_point(3, 0)
    space.equip_with_metric(SPDBuresWassersteinMetric)
    expected = space.metric.parallel_transport(v, a, end_point=b, n_steps=100)
    close(BuresWasserstein(SPD(3)).parallel_transport(v, a, b), expected, 1e-8)


@pytest.mark.parametrize(("kappa", "tolerance"), [(10, 1e-13), (1e6, 1e-11), (1e10, 1e-8)])
def test_bures_transport_between_commuting_points_has_a_closed_form(rng, kappa, tolerance):
    axes, (v,) = np.linalg.qr(rng.normal(size=(4, 4))).Q, SPD(4).random_point(1, 0)
    old = np.geomspace(1, 1 / kappa, 4)
    for new in (old[::-1], old[[1, 3, 0, 2]], 1e-30 * old, 1e30 * old):
        before, after = v * np.add.outer(old, old) ** 0.5, v * np.add.outer(new, new) ** 0.5
        for turn, error in [(np.eye(4), 1e-13), (axes, tolerance * kappa**0.25)]:
            vector, base, end, expected = (turn @ x @ turn.T for x in (before, np.diag(old), np.diag(new), after))
            close(BuresWasserstein(SPD(4)).parallel_transport(vector, base, end), expected, error)


@pytest.mark.parametrize("n", [3, 6, 25])
@pytest.mark.parametrize("kappa", [1e2, 1e6, 1e10])
def test_bures_transport_is_an_isometry_that_carries_the_velocity(rng, n, kappa):
    metric, a, b = BuresWasserstein(SPD(n)), conditioned(rng, n, kappa), conditioned(rng, n, kappa)
    vectors = np.stack([metric.log(b, a), *metric.chart(a).to_tangent(rng.normal(size=(2, metric.manifold.dim)))])
    carried, tolerance = metric.parallel_transport(vectors, a, b), 1e-13 + 1e-15 * kappa
    close(carried[0], -metric.log(a, b), tolerance)
    close(
        metric.inner_product(carried[:, None], carried, b),
        metric.inner_product(vectors[:, None], vectors, a),
        tolerance,
    )
    close(metric.parallel_transport(carried, b, a), vectors, tolerance)


@pytest.mark.parametrize("n", [3, 6])
def test_an_ill_conditioned_sample_in_a_batch_is_treated_as_it_is_alone(rng, n):
    metric, points = BuresWasserstein(SPD(n)), SPD(n).random_point(20, 0)
    points[[3, 17]] = conditioned(rng, n, 1e10), conditioned(rng, n, 1e12)
    for bases in (points[::-1], np.broadcast_to(points[3], points.shape)):
        close(metric.log(points, bases), np.array([metric.log(*pair) for pair in zip(points, bases, strict=True)]))


def test_bures_commutes_with_rotating_and_scaling():
    metric, points, turn = BuresWasserstein(SPD(3)), SPD(3).random_point(20, 0), SO3().random_point(1, 0)[0]
    for scale in (1e-26, 1e-9, 1e9):
        moved = scale * turn @ points @ turn.T
        close(metric.dist(moved, moved[0]), scale**0.5 * metric.dist(points, points[0]))
        close(metric.mean(moved), scale * turn @ metric.mean(points) @ turn.T)


@both
@pytest.mark.parametrize("n", [1, 3, 7])
def test_weighted_means_in_a_batch_have_no_gradient(rng, kind, n):
    metric, points, weights = kind(SPD(n)), SPD(n).random_point(60, 0).reshape(20, 3, n, n), rng.random((20, 3))
    weights /= weights.sum(axis=0)
    result = metric.fit_mean(points, weights)
    assert abs(np.einsum("ij,ijk->jk", weights, metric.chart(result.mean).to_coords(points))).max() < 1e-10
    close(result.variance, (weights * metric.squared_dist(points, result.mean)).sum(axis=0))
    for k in range(3):
        close(metric.mean(points[:, k], weights[:, k]), result.mean[k], 1e-10)
        close(metric.mean(points[:, 0], weights)[k], metric.mean(points[:, 0], weights[:, k]), 1e-10)
    close(metric.mean(points[:2, 0], [0.7, 0.3]), metric.geodesic(*points[:2, 0], 0.3), 1e-10)
    close(metric.mean(points[[0, 0, 0], 0]), points[0, 0])


@pytest.mark.parametrize("n", [3, 8])
@pytest.mark.parametrize("kappa", [10, 1e4, 1e10])
def test_bures_mean_converges_on_tight_and_on_nearly_singular_samples(rng, n, kappa):
    metric = BuresWasserstein(SPD(n))
    assert metric.fit_mean([conditioned(rng, n, kappa) for _ in range(30)]).converged
    for spread in (1e-12, 1e-7, 0.3):
        assert metric.fit_mean(around(rng, conditioned(rng, n, kappa), spread, 30)).converged


def test_log_cholesky_mean_does_not_swell():
    points = SPD(4).random_point(30, 0)
    close(np.linalg.slogdet(LogCholesky(SPD(4)).mean(points))[1], np.linalg.slogdet(points)[1].mean())


@both
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_estimators(rng, kind, scale):
    metric, points = kind(SPD(3)), around(rng, scale * conditioned(rng, 3, 4), 0.15, 300)
    fitted = FrechetMean(metric).fit(points)
    close(TangentPCA(metric).fit(points).explained_variance_.sum(), fitted.variance_)
    space = TangentSpace(metric).fit(points)
    close(space.inverse_transform(space.transform(points)), points)
    law = RiemannianGaussian(metric).fit(points)
    close(law.squared_mahalanobis(law.sample(4000, 0)).mean(), 6.0, 0.05)
    assert np.isfinite(law.score(points))


@both
@pytest.mark.parametrize(
    "bad", [np.diag([1.0, -1, 1]), np.ones((3, 3)), np.triu(np.ones((3, 3))), np.full((3, 3), np.nan), np.eye(2)]
)
def test_invalid_points_raise(kind, bad):
    metric, good = kind(SPD(3)), np.eye(3)
    calls = [
        lambda: metric.dist(bad, good),
        lambda: metric.dist(good, bad),
        lambda: metric.log(bad, good),
        lambda: metric.log(good, bad),
        lambda: metric.exp(good, bad),
        lambda: metric.inner_product(good, good, bad),
        lambda: metric.geodesic(good, bad, 0.5),
        lambda: metric.pairwise_dist(bad[None]),
        lambda: metric.chart(bad),
        lambda: metric.chart(good).to_coords(bad),
        lambda: metric.log_volume_element(bad),
        lambda: metric.mean(bad[None]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"is not|must have shape"):
            call()


@pytest.mark.parametrize("n", [1, 3, 6])
def test_log_cholesky_validates_a_stack_in_passing_as_the_manifold_does(rng, n):
    metric, good = LogCholesky(SPD(n)), SPD(n).random_point(11, 0)
    candidates = [conditioned(rng, n, kappa) for kappa in np.geomspace(1e10, 1e16, 19)]
    for entry in (np.nan, np.inf, -np.inf, 0.0, good[0, 0, -1] + 1e-7, good[0, 0, -1] + 1e-3, -5.0):
        for place in ((0, -1), (-1, 0), (-1, -1), (0, 0)):
            candidates.append(good[0].copy())
            candidates[-1][place] = entry
    for index, candidate in enumerate(candidates):
        points = good.copy()
        points[index % 11] = candidate
        for call in (metric.mean, lambda X: metric.dist(X, good[0]), lambda X: metric.dist(good[0], X)):
            if SPD(n).belongs(candidate):
                close(call(points), call(list(points)), 1e-7)
            else:
                with pytest.raises(ValueError, match=f"Sample {index % 11} of"):
                    call(points)
    close(metric.fit_mean(good).variance, metric.fit_mean(list(good)).variance)


@both
def test_exp_does_not_overflow_in_silence(kind):
    with pytest.raises(ValueError, match="overflows"):
        kind(SPD(3)).exp(1e200 * np.eye(3), np.eye(3))


@both
def test_invalid_vectors_and_manifolds_raise(kind):
    with pytest.raises(ValueError, match="not tangent"):
        kind(SPD(3)).exp(np.triu(np.ones((3, 3))), np.eye(3))
    with pytest.raises(ValueError, match="needs SPD"):
        kind(SO3())
