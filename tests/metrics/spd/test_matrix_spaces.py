"""Correlation, Hermitian and fixed-rank matrices, the torus, the simplex and pullbacks, against outside references."""

import numpy as np
import pytest
import scipy.linalg
from geomstats.geometry import full_rank_correlation_matrices as correlations
from geomstats.geometry.hpd_matrices import HPDAffineMetric, HPDLogEuclideanMetric, HPDMatrices
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.rank_k_psd_matrices import PSDBuresWassersteinMetric, RankKPSDMatrices
from geomstats.information_geometry.categorical import CategoricalDistributions
from numpy.testing import assert_allclose, assert_array_equal
from optional import needs, optional

from geodesica import learning, plot
from geodesica.learning import FrechetMean, MinimumDistanceClassifier, PrincipalGeodesicAnalysis, TangentPCA
from geodesica.learning._base import subsample
from geodesica.manifolds import (
    HPD,
    SPD,
    Correlation,
    EuclideanSpace,
    FixedRankPSD,
    InvalidPointError,
    OpenSubset,
    Product,
    Simplex,
    Sphere,
    Torus,
)
from geodesica.metrics import (
    AffineInvariant,
    BuresWasserstein,
    Euclidean,
    EuclideanCholesky,
    FisherSimplex,
    FixedRankBuresWasserstein,
    LogEuclidean,
    LogScaled,
    OffLog,
    PullbackMetric,
    Round,
)
from geodesica.optimize import minimize

mp, torch = optional("mpmath"), optional("torch")
ON_CORRELATIONS = [OffLog, LogScaled, EuclideanCholesky]
POSITIVE = OpenSubset(2, lambda x: (x > 0).all(axis=-1))


def equipped(space, kind, **options):
    space.equip_with_metric(kind, **options)
    return space


def with_geomstats():
    def cone():
        return correlations.FullRankCorrelationMatrices(4, equip=False)

    yield OffLog(Correlation(4)), equipped(cone(), correlations.OffLogMetric, alpha=1, beta=0, gamma=0)
    yield LogScaled(Correlation(4)), equipped(cone(), correlations.LogScaledMetric, alpha=1, delta=0, zeta=0)
    yield EuclideanCholesky(Correlation(4)), equipped(cone(), correlations.EuclideanCholeskyMetric)
    yield AffineInvariant(HPD(3)), equipped(HPDMatrices(3, equip=False), HPDAffineMetric)
    yield LogEuclidean(HPD(3)), equipped(HPDMatrices(3, equip=False), HPDLogEuclideanMetric)
    yield BuresWasserstein(FixedRankPSD(4, 2)), equipped(RankKPSDMatrices(4, 2, equip=False), PSDBuresWassersteinMetric)
    yield FisherSimplex(Simplex(3)), CategoricalDistributions(3)


@pytest.mark.parametrize(("metric", "space"), list(with_geomstats()), ids=lambda value: type(value).__name__)
def test_geomstats_agrees(metric, space):
    a, b = (metric.manifold.random_point(5, seed) for seed in (0, 1))
    v, excess = metric.log(b, a), space.metric.dist(a, b) / metric.dist(a, b) - 1
    assert_allclose(space.metric.exp(0.5 * v, a), metric.exp(0.5 * v, a), atol=1e-9)
    # It aligns factors by rotations alone, so it goes a longer way wherever a reflection is needed.
    right = excess < 1e-9 if isinstance(metric.manifold, FixedRankPSD) else np.ones(5, bool)
    assert right.any()
    assert_allclose(excess[right], 0, atol=1e-9)
    assert_allclose(space.metric.log(b, a)[right], v[right], atol=1e-9)


def apply(function, matrix):
    values, vectors = mp.eigh(matrix)
    return vectors * mp.diag([function(value) for value in values]) * vectors.H


def off_log(matrix):
    logs = apply(mp.log, matrix)
    return logs - mp.diag([logs[i, i] for i in range(3)])


def scaled_log(matrix):
    scales = mp.findroot(lambda *x: list(mp.diag(x) * matrix * mp.matrix(x) - mp.ones(3, 1)), (1, 1, 1))
    return apply(mp.log, mp.diag(scales) * matrix * mp.diag(scales))


def unit_cholesky(matrix):
    factor = mp.cholesky(matrix)
    return mp.diag([1 / factor[i, i] for i in range(3)]) * factor


def affine(a, b):
    white = apply(lambda x: x**-0.5, a)
    return mp.norm(apply(mp.log, white * b * white))


def bures(a, b):
    y, z = (vectors[:, 1:] * mp.diag(values[1:].apply(mp.sqrt)) for values, vectors in map(mp.eigh, (a, b)))
    return mp.sqrt(mp.norm(y) ** 2 + mp.norm(z) ** 2 - 2 * sum(mp.svd(y.T * z, compute_uv=False)))


def between(function):
    return lambda a, b: mp.norm(function(a) - function(b))


def fisher(a, b):
    return 2 * mp.acos(sum(mp.sqrt(x * y / sum(a) / sum(b)) for x, y in zip(a, b, strict=True)))


def around(a, b):
    return mp.norm([mp.arg(mp.expj(gap)) for gap in a - b])


EXACT = {
    OffLog(Correlation(3)): between(off_log),
    LogScaled(Correlation(3)): between(scaled_log),
    EuclideanCholesky(Correlation(3)): between(unit_cholesky),
    AffineInvariant(HPD(3)): affine,
    LogEuclidean(HPD(3)): between(lambda x: apply(mp.log, x)),
    BuresWasserstein(FixedRankPSD(3, 2)): bures,
    FisherSimplex(Simplex(3)): fisher,
    Euclidean(Torus(2)): around,
}


@pytest.mark.parametrize("metric", EXACT, ids=repr)
@needs("mpmath")
def test_distances_keep_their_digits_however_close(metric):
    a, b = metric.manifold.random_point(2, 1)
    a = np.array([np.pi - 1e-9, 1e-9 - np.pi]) if isinstance(metric.manifold, Torus) else a  # across the seam
    ends = metric.geodesic(a, b, np.array([1, 1e-3, 2e-5, 9e-6, 1e-8, -1e-8, 1e-11]) / metric.dist(a, b))
    with mp.workdps(60):
        exact = [float(EXACT[metric](mp.matrix(a.tolist()), mp.matrix(end.tolist()))) for end in ends]
    coords = metric.chart(a).to_coords(ends)
    assert_allclose(metric.dist(ends, a), exact, rtol=1e-10)
    assert_allclose(metric.pairwise_dist(np.concatenate([[a], ends]))[1:, 0], exact, rtol=1e-10)
    assert_allclose(metric.norm(metric.log(ends, a), a), exact, rtol=1e-10)
    assert_allclose(np.linalg.norm(coords, axis=1), exact, rtol=1e-10)


def test_two_variables_give_fishers_z():
    r = np.array([-0.999999, -0.3, 0.0, 0.8])
    points = np.eye(2) + r[:, None, None] * (1 - np.eye(2))
    z = abs(np.arctanh(r))
    for kind, expected in zip(ON_CORRELATIONS, [2**0.5 * z, 2 * z, np.sinh(z)], strict=True):
        assert_allclose(kind(Correlation(2)).dist(points, np.eye(2)), expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ON_CORRELATIONS)
def test_far_coordinates_come_back(kind, rng):
    metric = kind(Correlation(8))
    coords = 2 * rng.normal(size=(6, 28))
    points = metric.restore(coords)
    assert np.linalg.cond(points).max() > 1e5
    assert_allclose(metric.embed(Correlation(8).validate(points)), coords, atol=1e-7)


def test_invariances_of_correlations(rng):
    points, order = Correlation(5).random_point(2, rng), rng.permutation(5)
    signs = np.array([1, -1, 1, 1, -1])
    for metric, changed in [
        (OffLog(Correlation(5)), (points * signs * signs[:, None])[:, order][:, :, order]),
        (LogScaled(Correlation(5)), Correlation(5).projection(np.linalg.inv(points))[:, order][:, :, order]),
    ]:
        assert_allclose(metric.dist(*changed), metric.dist(*points))


def test_the_mean_of_angles_is_the_global_minimum(rng):
    metric, grid = Euclidean(Torus(3)), np.linspace(-np.pi, np.pi, 2001)
    angles, weights = rng.uniform(-9, 9, (15, 3)), rng.random(15)
    for given in (None, weights):
        costs = np.average(np.angle(np.exp(1j * (angles - grid[:, None, None]))) ** 2, axis=1, weights=given)
        assert_allclose(metric.mean(angles, given), grid[costs.argmin(axis=0)], atol=2e-3)
    circle, (a, b) = Hypersphere(1).metric, np.stack([np.cos(angles[:2]), np.sin(angles[:2])], axis=-1)
    assert_allclose(metric.dist(*angles[:2]), np.linalg.norm(circle.dist(a, b)))
    assert_allclose(abs(metric.log([np.pi, 0, -np.pi], np.zeros(3))), [np.pi, 0, np.pi])
    assert_allclose(learning.Uniform(Euclidean(Torus(2))).volume, 4 * np.pi**2, rtol=1e-2)


def test_chunks_of_angles_give_the_global_minimum_of_each_class(rng, monkeypatch):
    monkeypatch.setattr(subsample, "_FEWEST", 50)
    metric, labels = Euclidean(Torus(6)), np.arange(600) // 300
    angles = rng.vonmises(0, 8, (600, 6)) + 3.13 * rng.integers(2, size=(600, 6))
    chunks = optional("dask.array").from_array(angles, chunks=(250, 6))
    means = MinimumDistanceClassifier(metric).fit(chunks, labels).means_
    assert metric.dist(means, [metric.mean(angles[labels == k]) for k in range(2)]).max() < 1e-9


def test_principal_geodesics_that_wind_round_a_torus_fit_as_well_as_they_say():
    metric, angles = Euclidean(Torus(3)), Torus(3).random_point(40, 1)
    models = [kind(metric, 1).fit(angles) for kind in (PrincipalGeodesicAnalysis, TangentPCA)]
    exact, tangent = (metric.squared_dist(m.inverse_transform(m.transform(angles)), angles).mean() for m in models)
    assert exact <= tangent * (1 + 1e-9)
    assert_allclose(models[0].explained_variance_ratio_, 1 - exact / FrechetMean(metric).fit(angles).variance_)


def test_coordinates_of_low_rank_do_not_jump_among_equal_variances(rng):
    metric, factors = BuresWasserstein(FixedRankPSD(4, 2)), rng.normal(size=(4, 2))
    factors /= np.linalg.norm(factors, axis=1, keepdims=True)
    nudged = factors * (1 + 1e-12 * np.eye(4)[..., None])
    coords = metric.chart(nudged @ nudged.mT).to_coords(metric.manifold.random_point(1, 0))
    assert np.ptp(coords, axis=0).max() < 1e-9


@pytest.mark.parametrize(
    ("kind", "manifold"),
    [(Euclidean, Torus(2)), (AffineInvariant, HPD(2)), (LogEuclidean, HPD(2)), (BuresWasserstein, FixedRankPSD(3, 2))],
)
def test_a_subclass_is_told_which_class_to_extend(kind, manifold):
    with pytest.raises(ValueError, match=f"Subclass {type(kind(manifold)).__name__} instead"):
        type("Mine", (kind,), {})(manifold)


def test_the_simplex_near_its_edges():
    metric, corners = FisherSimplex(Simplex(2)), np.eye(3) + 1e-40
    assert_allclose(metric.pairwise_dist(corners), np.pi * (1 - np.eye(3)))
    assert_allclose(metric.mean(corners), 1 / 3)
    assert_allclose(metric.exp(metric.log([0.2, 0.3, 0.5], corners[0]), corners[0]), [0.2, 0.3, 0.5])
    chart = metric.chart([0.2, 0.3, 0.5])
    assert_array_equal(chart.contains(np.outer([0.99, 1.01], chart.to_coords([0.5, 0.5, 1e-20]))), [True, False])


def test_fixed_rank_with_orthogonal_ranges_and_at_full_rank():
    metric, a, b = BuresWasserstein(FixedRankPSD(4, 2)), np.diag([4.0, 1, 0, 0]), np.diag([0, 0, 9.0, 2])
    for scale in (1, 1e-26):
        assert_allclose(metric.dist(scale * a, scale * b), 4 * scale**0.5)
        assert_allclose(metric.exp(metric.log(scale * b, scale * a), scale * a) / scale, b, atol=1e-12)
    points, whole, fixed = SPD(3).random_point(5, 0), BuresWasserstein(SPD(3)), BuresWasserstein(FixedRankPSD(3, 3))
    assert_allclose(fixed.mean(points), whole.mean(points), atol=1e-9)
    arguments = whole.log(points[2], points[0]), *points[:2]
    assert_allclose(fixed.parallel_transport(*arguments), whole.parallel_transport(*arguments), atol=1e-9)


def test_the_mean_of_rank_one_is_the_lowest_of_all_signs(rng):
    vectors, signs = rng.normal(size=(8, 3)), 1 - 2 * (np.arange(256)[:, None] >> np.arange(8) & 1)
    best = max(signs @ vectors / 8, key=np.linalg.norm)
    mean = BuresWasserstein(FixedRankPSD(3, 1)).mean(vectors[:, None] * vectors[..., None])
    assert_allclose(mean, np.outer(best, best), atol=1e-8)


@pytest.mark.parametrize("scale", [1, 1e-26, np.array([1e-9, 1e6])])
def test_a_pullback_by_logarithms_in_any_unit(scale):
    metric = PullbackMetric(POSITIVE, Euclidean(EuclideanSpace(2)), np.log, np.exp)
    points = scale * np.array([[1, 2.0], [3, 0.1], [0.5, 7]])
    logs = points[0] * np.log(points[1:] / points[0])
    assert_allclose(metric.log(points[1:], points[0]), logs, rtol=1e-9)
    assert_allclose(metric.exp(logs, points[0]), points[1:], rtol=1e-9)
    assert_allclose(metric.mean(points), np.exp(np.log(points).mean(axis=0)))
    assert metric.injectivity_radius == np.inf


def test_a_pullback_onto_part_of_a_sphere():
    metric, fisher = PullbackMetric(Simplex(2), Round(Sphere(2)), np.sqrt, np.square), FisherSimplex(Simplex(2))
    points = Simplex(2).random_point(3, 0)
    assert metric.injectivity_radius == 0
    assert_allclose(metric.log(points[1:], points[0]), fisher.log(points[1:], points[0]), atol=1e-10)
    coords = np.random.default_rng(0).normal(scale=0.4, size=(20, 2))
    assert_array_equal(metric.chart(points[0]).contains(coords), fisher.chart(points[0]).contains(2 * coords))


def test_bad_pullbacks():
    plane = Euclidean(EuclideanSpace(2))
    for message, call in {
        "does not undo": lambda: PullbackMetric(POSITIVE, plane, np.log, np.square),
        "same dimension": lambda: PullbackMetric(SPD(2), plane, np.log, np.exp),
        "must be functions": lambda: PullbackMetric(POSITIVE, plane, np.log, None),
        "keep the leading axes": lambda: PullbackMetric(POSITIVE, plane, lambda x: x[0], np.exp).mean([[1, 2]] * 3),
        "Sample 1 of forward": lambda: PullbackMetric(Simplex(1), Round(Sphere(1)), abs, abs).dist(
            [[1, 1e-9], [0.5, 0.5]], [1, 1e-9]
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("manifold", "bad", "message"),
    [
        (Correlation(2), [[2, 0.5], [0.5, 1]], r"entry \(0, 0\) is 2, not 1.*projection"),
        (Correlation(2), [[0, 0.5], [0.5, 0]], "zeros on its diagonal.*np.eye"),
        (Correlation(2), [[1, 1], [1, 1]], r"rank 1 of 2.*shrink\.$"),
        (Correlation(2), [[1, 1.2], [1.2, 1]], "negative eigenvalue"),
        (Correlation(2), [[1, 0.2], [0, 1]], "not symmetric"),
        (HPD(2), [[2, 1j], [1j, 2]], "not Hermitian.*conj"),
        (HPD(2), [[2 + 1j, 0], [0, 2]], "not Hermitian"),
        (HPD(2), [[1, 1j], [-1j, 1]], "rank 1 of 2. Average"),
        (HPD(2), [[1, 2j], [-2j, 1]], "negative eigenvalue -1"),
        (HPD(2), [[1, complex(0, np.nan)], [0, 1]], "not finite"),
        (FixedRankPSD(3, 2), 1e-26 * np.eye(3), "rank 3, not 2.*projection"),
        (FixedRankPSD(3, 2), np.ones((3, 3)), "rank 1, not 2.*lower rank"),
        (FixedRankPSD(3, 2), np.zeros((3, 3)), "rank 0, not 2"),
        (FixedRankPSD(3, 2), np.diag([1, 1, -1]), "negative eigenvalue"),
        (FixedRankPSD(3, 2), np.triu(np.ones((3, 3))), "not symmetric"),
        (Simplex(2), [20, 30, 50], "sum to 100.*projection"),
        (Simplex(2), [0.5, 0.5, 0], "entry 2 is 0. Add half a count"),
        (Simplex(2), [0.6, 0.5, -0.1], "entry 2 is negative"),
        (Torus(2), [-60, -45], "angle -60.*np.radians"),
        (Torus(2), [0, np.inf], "not finite"),
    ],
)
def test_what_does_not_belong(manifold, bad, message):
    points = manifold.random_point(3, 0)
    assert_allclose(manifold.validate(points.astype(np.complex64 if manifold.is_complex else "f4")), points, atol=1e-6)
    points[1] = bad
    with pytest.raises(InvalidPointError, match=f"Sample 1 of X .*{message}"):
        manifold.validate_samples(points)


def test_what_is_real_refuses_complex_points():
    for call in (lambda: Euclidean(HPD(2)), lambda: Product(HPD(2)), lambda: SPD(2).validate(HPD(2).random_point())):
        with pytest.raises(ValueError, match="real"):
            call()


@pytest.mark.parametrize("kind", [AffineInvariant, LogEuclidean])
def test_estimators_keep_imaginary_parts(kind, rng):
    """A unitary change of basis makes real matrices complex, and must change nothing else."""
    turn, t = scipy.linalg.expm(1j * np.array([[0.3, 1], [1, -0.5]])), np.linspace(0, 1, 16)
    real, labels = SPD(2).random_point(16, rng) * (1 + 9 * (t > 0.5))[:, None, None], t > 0.5
    points, metric, plain = turn @ real @ turn.conj().T, kind(HPD(2)), kind(SPD(2))
    for result in [
        lambda m, X: learning.FrechetMean(m).fit(X.tolist()).mean_,
        lambda m, X: learning.GeometricMedian(m).fit(X).median_,
        lambda m, X: learning.TangentPCA(m).fit(X).mode(0, [-1, 1]).sum(axis=0),
        lambda m, X: learning.MinimumDistanceClassifier(m).fit(X, labels).means_,
        lambda m, X: learning.KMeans(m, 2, init=X[[0, -1]]).fit(X).cluster_centers_,
        lambda m, X: learning.GeodesicRegression(m).fit(t, X).predict([0.3]),
        lambda m, X: learning.propagate(np.linalg.inv, X[0], np.eye(m.manifold.dim), m).mean,
        lambda m, X: minimize(lambda x: m.squared_dist(x, X[0]), X[1], m).x,
    ]:
        assert_allclose(result(metric, points), turn @ result(plain, real) @ turn.conj().T, atol=1e-5)
    mixture = learning.GaussianMixture(metric, 1).fit(metric.geodesic(points[0], points, 0.05))
    assert metric.dist(mixture.sample(20)[0], points[0]).max() < 0.9 * metric.dist(points[0].real, points[0])


@pytest.mark.parametrize(("n", "count"), [(3, 451), (12, 29), (66, 3)])
@needs("pyriemann")
def test_hermitian_kernels_beside_pyriemann(n, count, rng):
    from pyriemann.geometry import distance, mean, tangentspace

    signals = rng.normal(size=(count, n, 6 * n)).view(complex)
    points, metric = signals @ signals.conj().mT, AffineInvariant(HPD(n))
    base = metric.mean(points)
    assert_allclose(base, mean.mean_riemann(points, tol=1e-11), atol=1e-8 * n)
    assert_allclose(metric.log(points, base), tangentspace.log_map_riemann(points, base, C12=True), atol=1e-9)
    assert_allclose(metric.dist(points, points[::-1]), distance.distance_riemann(points, points[::-1]), atol=1e-10)
    assert_allclose(LogEuclidean(HPD(n)).log(points, base), tangentspace.log_map_logeuclid(points, base), atol=1e-9)
    logs = np.linspace(-11, 11, n)  # too ill conditioned for the kernel, which hands it on
    factor = np.linalg.cholesky(base)
    points[1] = (factor * np.exp(logs)) @ factor.conj().T
    assert_allclose(metric.dist(points, base)[1], np.linalg.norm(logs), rtol=1e-6)
    assert_allclose(np.linalg.norm(metric.chart(base).to_coords(points)[1]), np.linalg.norm(logs), rtol=1e-6)
    for flaw in (points[0] + 0.1j, signals[0, :, : n - 1] @ signals[0, :, : n - 1].conj().T, np.nan, np.inf):
        points[2] = flaw
        assert np.flatnonzero(~HPD(n).belongs(points)).tolist() == [2]


@needs("pyriemann")  # it keeps the kernel's compilation out of the default run
def test_the_cholesky_kernel_equals_the_formulas():
    metric = EuclideanCholesky(Correlation(7))
    points = Correlation(7).random_point(91, 0)
    points[1] = metric.geodesic(points[0], points[2], 1e-9)
    assert_allclose(metric.log(points, points[0]), metric.unchecked.log(points, points[0]), rtol=1e-10, atol=1e-22)
    assert_allclose(metric.squared_dist(points[0], points), metric.unchecked.squared_dist(points, points[0]), 1e-12)
    for flaw in (2 * points[0], np.ones((7, 7)), np.triu(points[0]), np.nan):
        points[5] = flaw
        with pytest.raises(InvalidPointError, match="Sample 5 of point"):
            metric.log(points, points[0])


@pytest.mark.parametrize("metric", EXACT, ids=repr)
@needs("dask")
def test_chunks_give_the_same(metric, rng):
    import dask.array as da

    chart = metric.chart(metric.mean(metric.manifold.random_point(3, 0)))
    points = chart.from_coords(rng.normal(scale=0.1, size=(20_000, chart.dim)))
    whole, chunked = (learning.TangentPCA(metric).fit(X) for X in (points, da.from_array(points, chunks=7000)))
    assert chunked.n_passes_ > 1
    assert metric.dist(chunked.mean_, whole.mean_) < 1e-8
    assert_allclose(chunked.explained_variance_, whole.explained_variance_, rtol=1e-7)


@needs("torch")
def test_layers_and_the_optimiser_take_complex_tensors():
    from geodesica import nn

    metric = AffineInvariant(HPD(2))
    points = torch.tensor(HPD(2).random_point(6, 0), dtype=torch.complex64)
    centred = nn.BatchNorm(metric)(points)
    assert centred.dtype == torch.complex64
    assert_allclose(metric.mean(centred.detach()), np.eye(2), atol=1e-5)
    coords = nn.TangentSpace(metric, nn.Point(metric, points[0]))(points)
    assert coords.dtype == torch.float32
    assert_allclose(coords.detach().norm(dim=1), metric.dist(points, points[0]), atol=1e-5)
    found = minimize(lambda x: metric.squared_dist(x, points).sum(), points[0].cdouble(), metric)
    assert_allclose(found.x, metric.mean(points), atol=1e-5)


@needs("torch")
def test_gradients_of_a_pullback_in_numpy():
    metric = PullbackMetric(POSITIVE, Euclidean(EuclideanSpace(2)), np.log, np.exp)
    points = torch.tensor([[1, 2.0], [3, 0.5]], dtype=torch.float64, requires_grad=True)
    for function in (metric.mean, lambda x: metric.dist(x[0], x[1]), lambda x: metric.log(x[0], x[1])):
        assert torch.autograd.gradcheck(function, points, atol=1e-5)


def test_figures_put_points_where_they_belong():
    (axes,) = plot.torus_figure([[1.5 * np.pi, 0.5 * np.pi]]).axes
    assert_allclose(axes.collections[0].get_offsets(), [[-90, 90]])
    (axes,) = plot.simplex_figure([[0.25, 0.25, 0.5]], ["a"], [[0.5, 0.5, 1e-12]]).axes
    assert_allclose([c.get_offsets()[0] for c in axes.collections], [[0.5, 3**0.5 / 4], [0.5, 0]], atol=1e-9)
    coherence, phase = plot.coherence_figure({"a": [[4, 1j], [-1j, 1]]}, "xy").axes[:2]
    assert_allclose([axes.images[0].get_array()[0, 1] for axes in (coherence, phase)], [0.25, 90])
    pca = learning.TangentPCA(OffLog(Correlation(2))).fit([[[1, r], [r, 1]] for r in (-0.5, 0.5)])
    assert_allclose(abs(plot.matrix_modes_figure(pca).axes[1].images[0].get_array()), 1 - np.eye(2), atol=1e-12)


@pytest.mark.parametrize(("unit", "noise", "least"), [(1, 0.3, 1), (1e-60, 1.5, 1), (1e60, 1e-9, 1), (1, 0.1, 1e-4)])
def test_the_fixed_rank_mean_among_factors_is_that_among_matrices(unit, noise, least, rng):
    class General(FixedRankBuresWasserstein):
        """A subclass searches among the matrices."""

    factors = unit * (np.eye(4, 2) + noise * rng.normal(size=(12, 4, 2))) * [1, least]
    space, points, weights = FixedRankPSD(4, 2), factors @ factors.mT, rng.random((12, 2))
    found, expected = (kind(space).fit_mean(points, weights) for kind in (BuresWasserstein, General))
    assert_allclose(found.mean / unit**2, expected.mean / unit**2, atol=1e-8)
    assert_allclose(found.variance, expected.variance, rtol=1e-6)
