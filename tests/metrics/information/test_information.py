"""Information geometry, against closed forms."""

import pickle

import numpy as np
import pytest
from geomstats.information_geometry.normal import NormalDistributions
from numpy.testing import assert_allclose
from scipy import special, stats

from geodesica.learning import FrechetMean
from geodesica.manifolds import SPD, OpenSubset
from geodesica.metrics import AffineInvariant, AlphaConnection, Euclidean, FisherRao, PhiEntropy
from geodesica.metrics.numerical.coordinate import CoordinateMetric, curvature_tensor
from geodesica.testing import check_metric

LINE, RAY = (-np.inf, np.inf), (0, np.inf)
HALF_PLANE = OpenSubset(2, lambda p: p[..., 1] > 0)
PLACES = [[0, 1], [0.3, 2], [1e4, 1e-3], [1e4, 1e3], [1e-17, 1], [-3e-9, 1e-12], [1e20, 1e18], [-1e-200, 1e40]]


def positive(dim):
    return OpenSubset(dim, lambda p: (p > 0).all(axis=-1))


def simplex(dim):
    return OpenSubset(dim, lambda p: (p > 0).all(axis=-1) & (p.sum(axis=-1) < 1))


def spread(function):
    return lambda x, params: function(x, *np.moveaxis(params, -1, 0))


def normal(x, params):
    return -0.5 * ((x - params[..., 0]) / params[..., 1]) ** 2 - np.log(params[..., 1] * np.sqrt(2 * np.pi))


def trigamma(x):
    return special.polygamma(1, x)


def von_mises_information(_, kappa):
    ratio = special.i1e(kappa) / special.i0e(kappa)
    return np.diag([kappa * ratio, 1 - ratio / kappa - ratio**2])


def law(manifold, function, support, discrete=False):
    return FisherRao(manifold, spread(function), support, discrete)


NORMAL = FisherRao(HALF_PLANE, normal, LINE)
CAUCHY = law(HALF_PLANE, lambda x, m, s: np.log(s / np.pi / (s**2 + (x - m) ** 2)), LINE)
GAMMA = law(positive(2), lambda x, k, s: (k - 1) * np.log(x) - x / s - k * np.log(s) - special.gammaln(k), RAY)
BETA = law(positive(2), stats.beta.logpdf, (0, 1))
POISSON = law(positive(1), stats.poisson.logpmf, RAY, discrete=True)
CATEGORICAL = law(simplex(2), lambda x, a, b: np.log(np.choose(x.astype(int), [a, b, 1 - a - b])), (0, 2), True)

LAWS = {
    "normal": (NORMAL, PLACES, lambda m, s: np.diag([1, 2]) / s**2),
    "normal that underflows": (
        law(HALF_PLANE, lambda *a: np.log(stats.norm.pdf(*a)), LINE),
        PLACES,
        lambda m, s: np.diag([1, 2]) / s**2,
    ),
    "normal by log σ": (
        law(OpenSubset(2), lambda x, m, t: stats.norm.logpdf(x, m, np.exp(t)), LINE),
        [[0, 0], [5, -10], [1e-9, 1e-14], [3, 50]],
        lambda m, t: np.diag([np.exp(-2 * t), 2]),
    ),
    "Cauchy": (CAUCHY, PLACES, lambda m, s: np.eye(2) / (2 * s**2)),
    "Student": (
        law(HALF_PLANE, lambda x, m, s: stats.t.logpdf(x, 3, m, s), LINE),
        PLACES,
        lambda m, s: np.diag([2 / 3, 1]) / s**2,
    ),
    "Student by its degrees": (
        law(positive(1), stats.t.logpdf, LINE),
        [[0.3], [1], [30], [200]],
        lambda n: [[(trigamma(n / 2) - trigamma(n / 2 + 0.5)) / 4 - (n + 5) / (2 * n * (n + 1) * (n + 3))]],
    ),
    "logistic that overflows": (
        law(HALF_PLANE, lambda x, m, s: (m - x) / s - np.log(s) - 2 * np.log(1 + np.exp((m - x) / s)), LINE),
        PLACES,
        lambda m, s: np.diag([1 / 3, (3 + np.pi**2) / 9]) / s**2,
    ),
    "log-normal": (
        FisherRao(HALF_PLANE, lambda x, p: normal(np.log(x), p) - np.log(x), RAY),
        [[0, 1], [20, 1e-3], [-30, 10]],
        lambda m, s: np.diag([1, 2]) / s**2,
    ),
    "exponential": (law(positive(1), lambda x, r: np.log(r) - r * x, RAY), [[1], [1e-12], [1e60]], lambda r: [[r**-2]]),
    "exponential, below 5": (
        law(positive(1), lambda x, r: np.log(r) + r * (x - 5), (-np.inf, 5)),
        [[1], [1e-6], [1e4]],
        lambda r: [[r**-2]],
    ),
    "Pareto": (law(positive(1), stats.pareto.logpdf, (1, np.inf)), [[0.1], [1], [1e3]], lambda a: [[a**-2]]),
    "gamma": (
        GAMMA,
        [[0.5, 1], [0.5, 1e-9], [0.01, 1e9], [3, 2], [1e4, 1]],
        lambda k, s: [[trigamma(k), 1 / s], [1 / s, k / s**2]],
    ),
    "beta": (
        BETA,
        [[0.5, 0.5], [0.1, 0.1], [1, 1], [2, 5], [1e4, 3], [1e3, 0.3], [1e5, 1e5]],
        lambda a, b: np.diag([trigamma(a), trigamma(b)]) - trigamma(a + b),
    ),
    "von Mises, across the ends": (
        law(HALF_PLANE, lambda x, m, k: k * (np.cos(x - m) - 1) - np.log(2 * np.pi * special.i0e(k)), (-np.pi, np.pi)),
        [[0, 1], [3, 5], [-2.476, 24.25], [2.695, 150.5]],
        von_mises_information,
    ),
    "two modes": (
        law(OpenSubset(2), lambda x, a, b: np.logaddexp(*map(stats.norm.logpdf, (x - a, x - b))) - np.log(2), LINE),
        [[0, 20]],
        lambda a, b: np.eye(2) / 2,
    ),
    "normal and gamma": (
        law(
            positive(3),
            lambda x, m, s, k: stats.norm.logpdf(x[..., 0], m, s) + stats.gamma.logpdf(x[..., 1], k),
            [LINE, RAY],
        ),
        [[1e4, 0.01, 0.5], [1, 1, 30]],
        lambda m, s, k: np.diag([1 / s**2, 2 / s**2, trigamma(k)]),
    ),
    "Poisson": (POISSON, [[1e-12], [0.01], [1], [40], [300], [1e5], [1e7]], lambda r: [[1 / r]]),
    "geometric": (
        law(simplex(1), stats.geom.logpmf, (1, np.inf), True),
        [[1e-9], [0.01], [0.5], [1 - 1e-9]],
        lambda p: [[1 / (p**2 * (1 - p))]],
    ),
    "binomial": (
        law(simplex(1), lambda x, p: stats.binom.logpmf(x, 10**6, p), (0, 10**6), True),
        [[1e-9], [1e-4], [0.3], [1 - 1e-5]],
        lambda p: [[1e6 / (p * (1 - p))]],
    ),
    "Bernoulli": (
        law(simplex(1), lambda x, p: x * np.log(p) + (1 - x) * np.log(1 - p), (0, 1), True),
        [[1e-30], [1e-6], [0.5], [1 - 1e-12]],
        lambda p: [[1 / (p * (1 - p))]],
    ),
    "Bernoulli by its logit": (
        law(OpenSubset(1), lambda x, t: x * t - np.logaddexp(0, t), (0, 1), True),
        [[0], [8], [25], [-30]],
        lambda t: [[special.expit(t) * special.expit(-t)]],
    ),
    "categorical": (
        CATEGORICAL,
        [[0.2, 0.3], [1e-9, 0.5], [0.5, 0.5 - 1e-6]],
        lambda a, b: np.diag([1 / a, 1 / b]) + 1 / (1 - a - b),
    ),
    "two-sided geometric": (
        law(simplex(1), lambda x, q: abs(x) * np.log(q) + np.log((1 - q) / (1 + q)), LINE, True),
        [[0.01], [0.5], [0.9]],
        lambda q: [[2 / (q * (1 - q) ** 2) - 4 / (1 - q**2) ** 2]],
    ),
}


def assert_same_metric(actual, expected, tolerance=1e-7):
    lengths = np.sqrt(np.diagonal(expected, axis1=-2, axis2=-1))
    assert (abs(actual - expected) / lengths[..., None] / lengths[..., None, :]).max() < tolerance


@pytest.mark.parametrize("name", LAWS)
def test_closed_forms(name):
    metric, points, information = LAWS[name]

    def guarded(x, params):
        assert metric.manifold.belongs(params).all()
        assert not metric.discrete or (x == np.round(x)).all()
        return metric.log_density(x, params)

    points = np.array(points, float)
    matrices = FisherRao(metric.manifold, guarded, metric.support, metric.discrete).metric_matrix(points)
    assert_same_metric(matrices, np.array([information(*point) for point in points]))
    assert_same_metric(np.array([metric.metric_matrix(point) for point in points]), matrices)


def test_leading_axes(rng):
    points = np.exp(rng.normal(size=(2, 300, 2)))
    assert_allclose(NORMAL.metric_matrix(points)[..., 1, 1], 2 / points[..., 1] ** 2, rtol=1e-8)
    assert NORMAL.metric_matrix(np.empty((0, 2))).shape == (0, 2, 2)
    assert NORMAL.skewness(points[:, :3]).shape == (2, 3, 2, 2, 2)


def test_normal_laws_against_geomstats(rng):
    theirs = NormalDistributions(1).metric
    points = np.column_stack([rng.normal(size=8), np.exp(0.5 * rng.normal(size=8))])
    base, vectors = np.array([0.2, 1.1]), NORMAL.log(points, [0.2, 1.1])
    assert_allclose(vectors, theirs.log(points, base), atol=1e-7)
    assert_allclose(NORMAL.exp(vectors, base), points, atol=1e-7)
    assert_allclose(NORMAL.dist(points, base), theirs.dist(points, base), rtol=1e-7)
    assert_allclose(theirs.log(points, FrechetMean(NORMAL).fit(points).mean_).mean(axis=0), 0, atol=1e-6)


def test_a_mean_begins_each_geodesic_from_the_last(rng):
    asked = []

    def counted(x, params):
        asked.append(params[..., 0].size)
        return normal(x, params)

    metric, points = FisherRao(HALF_PLANE, counted, LINE), np.exp(0.3 * rng.normal(size=(12, 2)))
    result, for_the_mean = metric.fit_mean(points), sum(asked)
    assert_allclose(metric.log(points, result.mean).mean(axis=0), 0, atol=1e-9)
    assert for_the_mean < 0.7 * result.n_iter * (sum(asked) - for_the_mean)


def test_distances():
    assert_allclose(POISSON.dist([[0.01], [400]], [4]), [3.8, 36], rtol=1e-7)
    assert_allclose(NORMAL.dist([1e4, 1e-3], [1e4, 3e-3]), np.sqrt(2) * np.log(3), rtol=1e-7)
    a, b = np.array([0.2, 0.3, 0.5]), np.array([0.01, 0.9, 0.09])
    assert_allclose(CATEGORICAL.dist(a[:2], b[:2]), 2 * np.arccos(np.sqrt(a * b).sum()), rtol=1e-7)


def test_laws_of_a_metric():
    check_metric(CATEGORICAL, [[0.2, 0.3], [0.3, 0.4], [0.4, 0.25]])


@pytest.mark.parametrize(
    ("metric", "points", "expected"),
    [(NORMAL, PLACES, -0.5), (CAUCHY, PLACES, -2), (CATEGORICAL, [[0.2, 0.3], [0.01, 0.9]], 0.25)],
)
def test_constant_curvature(metric, points, expected):
    assert_allclose(metric.sectional_curvature([1, 0], [0, 1], points), expected, rtol=1e-7)


PHI_ENTROPIES = [
    PhiEntropy(GAMMA.manifold, GAMMA.log_density, RAY, order=1.5),
    PhiEntropy(GAMMA.manifold, GAMMA.log_density, RAY, phi_second_derivative=lambda p: 1 / (p + p**2)),
]


@pytest.mark.parametrize("metric", [GAMMA, BETA, *PHI_ENTROPIES])
def test_expectations_agree_with_differences_of_the_matrix(metric):
    points = np.array([[2.0, 0.7], [5.0, 3.0]])
    assert_allclose(metric.christoffels(points), CoordinateMetric._symbols(metric, points), atol=1e-6)
    assert_allclose(metric._riemann(points), CoordinateMetric._riemann(metric, points), atol=1e-5)


@pytest.mark.parametrize("order", [0.2, 1, 2, 5])
def test_entropies_of_an_order(order):
    points = np.array(PLACES[:6])
    factors = (2 * np.pi * points[:, 1] ** 2) ** ((1 - order) / 2) / (np.sqrt(order) * points[:, 1] ** 2)
    expected = factors[:, None, None] * np.diag([1 / order, 3 / order**2 - 2 / order + 1])
    for choice in ({"order": order}, {"phi_second_derivative": lambda p: p ** (order - 2.0)}):
        assert_same_metric(PhiEntropy(HALF_PLANE, normal, LINE, **choice).metric_matrix(points), expected)


def test_order_two_is_the_flat_metric_of_probabilities():
    metric = PhiEntropy(simplex(2), CATEGORICAL.log_density, (0, 2), discrete=True, order=2)
    assert_allclose(metric.dist([0.2, 0.3], [0.6, 0.1]), np.linalg.norm([0.4, 0.2, 0.2]), rtol=1e-7)
    assert_allclose(metric.scalar_curvature([0.2, 0.3]), 0, atol=1e-7)


@pytest.mark.parametrize("alpha", [-1, 0, 0.5, 1, 3])
def test_alpha_connections(alpha, rng):
    points, (u, v, w) = np.array([[2.0, 0.7], [0.5, 3.0]]), rng.normal(size=(3, 2, 2))
    for metric in (NORMAL, GAMMA, BETA):  # exponential families
        connection = AlphaConnection(metric, alpha)
        raised = np.einsum("mkl,mlij->mkij", np.linalg.inv(metric.metric_matrix(points)), metric.skewness(points))
        assert_allclose(connection.christoffels(points), metric.christoffels(points) - alpha / 2 * raised, atol=1e-7)
        expected = (1 - alpha**2) * metric.curvature(u, v, w, points)
        assert_allclose(connection.curvature(u, v, w, points), expected, atol=1e-6)


def test_alpha_curvature_outside_exponential_families(rng):
    gumbel = law(HALF_PLANE, stats.gumbel_r.logpdf, LINE)
    connection, points, vectors = AlphaConnection(gumbel, 0.7), np.array([[0.3, 2.0]]), rng.normal(size=(3, 2))
    tensor = curvature_tensor(connection.christoffels, points, np.full((1, 2), 0.01))
    assert_allclose(connection.curvature(*vectors, points), np.einsum("mlijk,i,j,k", tensor, *vectors).T, atol=1e-6)


def test_natural_and_mean_parameters_are_affine():
    assert_allclose(AlphaConnection(BETA, 1).christoffels([0.5, 3]), 0, atol=1e-7)
    assert_allclose(AlphaConnection(CATEGORICAL, -1).christoffels([0.2, 0.3]), 0, atol=1e-7)
    assert_allclose(POISSON.skewness([3.0]), 1 / 9, rtol=1e-8)


def symmetric(entries, n):
    rows, columns = np.triu_indices(n)
    matrices = np.empty((*entries.shape[:-1], n, n))
    matrices[..., rows, columns] = matrices[..., columns, rows] = entries
    return matrices


def zero_mean_normal(n):
    def log_density(x, params):
        covariance, x = symmetric(params, n), x[..., None] if n == 1 else x
        square = np.einsum("...ij,...ij", np.linalg.inv(covariance), x[..., :, None] * x[..., None, :])
        return -0.5 * (square + np.linalg.slogdet(2 * np.pi * covariance).logabsdet)

    domain = OpenSubset(n * (n + 1) // 2, lambda params: SPD(n).belongs(symmetric(params, n)))
    return FisherRao(domain, log_density, LINE if n == 1 else [LINE] * n)


@pytest.mark.parametrize(
    ("n", "entries"), [(1, [3e-5]), (2, [2, 0.9, 0.5]), (2, [1e-4, 0.9, 1e4]), (3, [2, 0.5, -0.3, 1, 0.4, 0.7])]
)
def test_zero_mean_normal_laws_are_affine_invariant(n, entries):
    fisher, affine, entries = zero_mean_normal(n), AffineInvariant(SPD(n), scale=0.5), np.array(entries, float)
    axes, covariance = symmetric(np.eye(len(entries)), n), symmetric(entries, n)
    assert_same_metric(fisher.metric_matrix(entries), affine.inner_product(axes[:, None], axes, covariance))


@pytest.mark.parametrize(("n", "entries"), [(2, [2, 0.9, 0.5]), (3, [2, 0.5, -0.3, 1, 0.4, 0.7])])
def test_lenglets_sectional_curvatures(n, entries):
    """ρ is the correlation of the inverse, which differs from that of the covariance from n = 3."""
    entries = np.array(entries)
    covariance, (e11, e12, e22) = symmetric(entries, n), np.eye(len(entries))[[0, 1, n]]
    precision = np.linalg.inv(covariance)
    rho_squared = precision[0, 1] ** 2 / (precision[0, 0] * precision[1, 1])
    others, expected = np.array([e22, e12]), [-rho_squared / (1 + rho_squared), -0.5]
    assert_allclose(zero_mean_normal(n).sectional_curvature(e11, others, entries), expected, atol=1e-7)
    affine = AffineInvariant(SPD(n), scale=0.5)
    assert_allclose(affine.sectional_curvature(symmetric(e11, n), symmetric(others, n), covariance), expected)


@pytest.mark.parametrize("alpha", [-1, 0.4, 1])
def test_alpha_connections_on_covariances(alpha, rng):
    entries, vectors = np.array([[2, 0.6, 0.5], [1, -0.2, 3]]), rng.normal(size=(3, 3))
    covariances, matrices = symmetric(entries, 2), symmetric(vectors, 2)
    summed, closed = (AlphaConnection(m, alpha) for m in (zero_mean_normal(2), AffineInvariant(SPD(2), scale=0.5)))
    assert_allclose(summed.christoffels(entries), closed.christoffels(covariances), atol=1e-6)
    derivative = symmetric(summed.covariant_derivative(*vectors[:2], entries), 2)
    assert_allclose(derivative, closed.covariant_derivative(*matrices[:2], covariances), atol=1e-6)
    curvature = symmetric(summed.curvature(*vectors, entries), 2)
    assert_allclose(curvature, closed.curvature(*matrices, covariances), atol=1e-6)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (FisherRao(HALF_PLANE, lambda x, p: normal(x, p) + np.log(2), LINE), "integrates to 2, not to 1"),
        (FisherRao(HALF_PLANE, normal, RAY), "integrates to 0.5, not to 1"),
        (FisherRao(HALF_PLANE, normal, RAY, discrete=True), "not to 1"),
        (FisherRao(HALF_PLANE, lambda x, p: normal(x, p) * np.nan, LINE), "nowhere finite"),
        (FisherRao(HALF_PLANE, lambda x, p: np.zeros(7), LINE), "returned shape"),
        (law(HALF_PLANE, lambda x, m, s: -0.5 * np.log(s**2 + (x - m) ** 2), LINE), "does not fall off"),
        (law(HALF_PLANE, stats.laplace.logpdf, LINE), "must be smooth"),
        (law(HALF_PLANE, stats.uniform.logpdf, LINE), "smooth"),
        (law(HALF_PLANE, lambda x, m, s: stats.norm.logpdf(x, m), LINE), "each of them matters"),
        (PhiEntropy(HALF_PLANE, normal, LINE, phi_second_derivative=lambda p: -1 / p), "must be positive"),
    ],
)
def test_bad_densities(metric, message):
    with pytest.raises(ValueError, match=message):
        metric.metric_matrix([0, 1])
    with pytest.raises(ValueError, match=message):
        metric.dist([0, 1], [0, 2])


def test_bad_arguments():
    for support in [(1, 0), (0, np.nan), (0, 1, 2), [LINE] * 4]:
        with pytest.raises(ValueError, match="support must be"):
            FisherRao(HALF_PLANE, normal, support)
    with pytest.raises(ValueError, match="two integers"):
        FisherRao(HALF_PLANE, normal, (0.2, 1.5), discrete=True)
    with pytest.raises(ValueError, match="function of"):
        FisherRao(HALF_PLANE, 3, LINE)
    for choice in ({}, {"order": 2, "phi_second_derivative": np.exp}):
        with pytest.raises(ValueError, match="either"):
            PhiEntropy(HALF_PLANE, normal, LINE, **choice)
    with pytest.raises(ValueError, match="outside the domain"):
        NORMAL.metric_matrix([0, -1])
    with pytest.raises(ValueError, match="needs a FisherRao"):
        AlphaConnection(Euclidean(SPD(2)), 1)
    with pytest.raises(ValueError, match="finite number"):
        AlphaConnection(NORMAL, np.nan)


def test_values():
    metric = FisherRao(OpenSubset(2), normal, LINE)
    copy = pickle.loads(pickle.dumps(metric))
    assert copy == metric != FisherRao(OpenSubset(2), normal, RAY)
    assert hash(AlphaConnection(copy, 1)) == hash(AlphaConnection(metric, 1))
    with pytest.raises(AttributeError, match="immutable"):
        metric.support = RAY


def mixture(x, share, mean, sigma):
    return np.logaddexp(np.log1p(-share) + stats.norm.logpdf(x), np.log(share) + stats.norm.logpdf(x, mean, sigma))


@pytest.mark.parametrize("point", [[0.01, 8, 1], [5e-4, 12, 0.3], [1e-4, 0.5, 10], [0.002, 3, 2]])
def test_a_faint_second_component(point):
    share, mean, sigma = point
    x, spacing = np.linspace(-120, 120, 4801, retstep=True)
    z, second = (x - mean) / sigma, np.exp(stats.norm.logpdf(x, mean, sigma) - mixture(x, *point))
    scores = np.array([(second - 1) / (1 - share), share * second * z / sigma, share * second * (z * z - 1) / sigma])
    expected = (scores * np.exp(mixture(x, *point))) @ scores.T * spacing
    domain = OpenSubset(3, lambda p: (p[..., 0] > 0) & (p[..., 0] < 1) & (p[..., 2] > 0))
    assert_same_metric(law(domain, mixture, LINE).metric_matrix(point), expected)


def test_a_kink_in_a_second_component_is_refused():
    def kinked(x, mean):
        return np.logaddexp(np.log(0.9) + stats.norm.logpdf(x), np.log(0.1) + stats.laplace.logpdf(x, mean))

    with pytest.raises(ValueError, match="without kinks"):
        law(OpenSubset(1), kinked, LINE).metric_matrix([6.3])
