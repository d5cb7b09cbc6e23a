"""Quotients by finite groups of isometries."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import PlainRound, PlainSphere
from scipy.spatial.transform import Rotation

from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA, TangentSpace
from geodesica.manifolds import (
    SE3,
    SO3,
    SPD,
    EuclideanSpace,
    InvalidPointError,
    Sphere,
    axis_symmetries,
    crystal_symmetries,
    from_rotvec,
    make_pose,
    non_oriented_symmetries,
    semi_oriented_symmetries,
)
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LeftInvariant, QuotientMetric, Round
from geodesica.testing import check_metric

S2, TURNS = Round(Sphere(2)), BiInvariant(SO3())
AXES, CUBIC = QuotientMetric(S2, axis_symmetries()), QuotientMetric(TURNS, crystal_symmetries("cubic"))
METRICS = [
    AXES,
    CUBIC,
    QuotientMetric(S2, crystal_symmetries("T")),
    QuotientMetric(LeftInvariant(SE3(), length_scale=2), semi_oriented_symmetries()),
    QuotientMetric(LeftInvariant(SE3()), non_oriented_symmetries()[1:]),
    QuotientMetric(PlainRound(PlainSphere()), [np.negative]),
    QuotientMetric(AffineInvariant(SPD(2)), [np.linalg.inv]),
    QuotientMetric(AffineInvariant(SPD(3)), crystal_symmetries("C3")),
    QuotientMetric(Euclidean(EuclideanSpace(2)), [[0, 1], [1, 0]]),
]
every_metric = pytest.mark.parametrize("metric", METRICS, ids=repr)


def scrambled(metric, points, rng):
    return metric.orbit(points)[rng.integers(metric.order, size=len(points)), np.arange(len(points))]


@every_metric
def test_laws(metric):
    a, b = metric.manifold.random_point(6, 4), metric.manifold.random_point(6, 1)
    check_metric(metric, a)
    assert_allclose(metric.dist(a, b), metric.metric.dist(metric.orbit(a), b).min(axis=0))
    assert metric.dist(a[:0], b[0]).shape == (0,)
    copy = pickle.loads(pickle.dumps(metric))
    assert (copy, hash(copy)) == (metric, hash(metric))
    assert METRICS.count(metric) == 1


@every_metric
@pytest.mark.parametrize("spread", [0.05, 0.4])
def test_estimators_ignore_the_representatives(metric, spread, rng):
    chart = metric.chart(metric.manifold.random_point(1, 3)[0])
    points = chart.from_coords(rng.normal(0, spread, (40, chart.dim)))
    others = scrambled(metric, points, rng)
    assert_allclose(FrechetMean(metric).fit(others).mean_, metric.mean(points), atol=1e-8)
    assert_allclose(TangentSpace(metric).fit_transform(others), TangentSpace(metric).fit_transform(points), atol=1e-8)
    assert TangentPCA(metric).fit(others).explained_variance_.sum() == pytest.approx(metric.fit_mean(points).variance)


def test_even_uniform_samples_have_one_mean(rng):
    points = SO3().random_point(3000, 0)
    assert_allclose(CUBIC.mean(scrambled(CUBIC, points, rng)), CUBIC.mean(points), atol=1e-8)


@pytest.mark.parametrize("metric", [AXES, CUBIC], ids=repr)
def test_the_mean_of_two_clusters_is_the_global_one(metric, rng):
    centres = metric.manifold.random_point(2, 7)[np.repeat([0, 1], [15, 25])]
    points = scrambled(metric, metric.chart(centres).from_coords(rng.normal(0, 0.15, (40, metric.manifold.dim))), rng)
    rivals = metric.pairwise_dist(points, metric.manifold.random_point(3000, 0)) ** 2
    assert metric.fit_mean(points).variance <= rivals.mean(axis=0).min()


@pytest.mark.parametrize(
    ("metric", "mean", "deviation", "volume"),
    [
        (AXES, [0, 0.6, 0.8], 0.65, 2 * np.pi),
        (CUBIC, from_rotvec([1, 2, 3]), 0.33, 8 * np.pi**2 / 24),
        (QuotientMetric(S2, crystal_symmetries("C4")), [0, 0, 1], 0.5, np.pi),  # at the tip of a cone
    ],
)
def test_the_gaussian_integrates_to_one_on_the_quotient(metric, mean, deviation, volume):
    law = RiemannianGaussian.from_moments(metric, mean, deviation**2 * np.eye(metric.manifold.dim))
    densities = np.exp(law.score_samples(metric.manifold.random_point(100_000, 0)))
    assert volume * densities.mean() == pytest.approx(1, abs=0.02)
    assert metric.squared_dist(law.sample(4000, 0), mean).mean() == pytest.approx(law.covariance_.trace(), rel=0.05)


def test_closed_forms():
    assert AXES.dist([1, 0, 0], [-1, 1e-9, 0]) == pytest.approx(1e-9, rel=1e-14, abs=0)
    assert_allclose(AXES.mean([[0.6, 0, 0.8], [0.6, 0, -0.8]]), [0, 0, 1], atol=1e-12)
    assert CUBIC.dist(np.eye(3), from_rotvec([0, 0, np.radians(80)])) == pytest.approx(np.radians(10))
    largest = np.degrees(CUBIC.dist(SO3().random_point(20_000, 0), np.eye(3)).max())
    assert 61 < largest < 62.8  # Mackenzie's bound
    assert AXES.scalar_curvature([0, 0, 1]) == 2
    orders = [len(crystal_symmetries(name)) for name in ("triclinic", "trigonal", "hexagonal", "Cubic", "I")]
    assert orders == [1, 6, 12, 24, 60]


def test_frames_far_from_the_origin():
    metric, turns = METRICS[4], SO3().random_point(20, 0)
    poses = make_pose(turns, [1e9, 0, 0])
    expected = QuotientMetric(TURNS, non_oriented_symmetries()).align(turns, np.eye(3))
    assert_allclose(metric.align(poses, np.eye(4))[:, :3, :3], expected)


@pytest.mark.parametrize("metric", [S2, TURNS])
def test_every_way_to_give_a_group(metric):
    matrices, (a, b) = crystal_symmetries("trigonal"), metric.manifold.random_point(14, 0).reshape(2, 7, -1, 3)
    a, b = a.squeeze(), b.squeeze()
    reference = QuotientMetric(metric, matrices)
    functions = [(lambda x, g=g: g @ x) if metric is S2 else (lambda x, g=g: x @ g) for g in matrices]
    v = metric.log(b[::-1], a)
    for given in (functions, matrices[1:], np.concatenate([matrices, matrices]), Rotation.from_matrix(matrices)):
        quotient = QuotientMetric(metric, given)
        assert quotient.order == 6
        assert_allclose(quotient.log(a, b), reference.log(a, b), atol=1e-13)
        assert_allclose(quotient.parallel_transport(v, a, b), reference.parallel_transport(v, a, b), atol=1e-10)
    rounded = QuotientMetric(metric, matrices.round(4))
    assert_allclose(rounded.dist(a, b), reference.dist(a, b), atol=1e-3)
    assert_allclose(rounded.dist(rounded.orbit(a), b), np.tile(rounded.dist(a, b), (6, 1)), atol=1e-14)
    assert_allclose(QuotientMetric(metric, []).mean(a), metric.mean(a), atol=1e-8)


@pytest.mark.parametrize(
    ("metric", "symmetries", "message"),
    [
        (TURNS, crystal_symmetries("cubic")[:-1], "not closed"),
        (S2, [from_rotvec([0, 0, np.pi / 2])], "not closed"),
        (S2, [from_rotvec([0, 0, 1e-3])], "not closed"),
        (S2, [np.abs], "not closed"),
        (S2, [np.zeros((3, 3))], "not closed"),
        (TURNS, [-np.eye(3)], "off SO3"),
        (Euclidean(EuclideanSpace(2)), [[[0, 2], [0.5, 0]]], "not an isometry"),
        (Euclidean(SPD(2)), [np.linalg.inv], "not an isometry"),
        (LeftInvariant(SE3()), [make_pose(np.diag([-1, -1, 1]), [1, 0, 0])], "not an isometry"),
        (S2, np.eye(4), "shape"),
        (S2, [np.sum], "must return a point"),
        (S2, [np.full((3, 3), np.nan)], "not finite"),
        (Sphere(2), [np.negative], "needs a metric"),
    ],
)
def test_what_is_no_group_of_isometries_is_refused(metric, symmetries, message):
    with pytest.raises(ValueError, match=message):
        QuotientMetric(metric, symmetries)


def test_invalid_points_are_refused():
    metric, points, zero = METRICS[5], np.array([[0, 0, 1], [0, 0, 2]]), np.zeros(3)
    for call in [
        lambda: metric.log(points, points[0]),
        lambda: metric.exp(zero, points),
        lambda: metric.inner_product(zero, zero, points),
        lambda: metric.align(points),
        lambda: metric.orbit(points),
    ]:
        with pytest.raises(InvalidPointError, match="Sample 1"):
            call()


def test_nickel(shared_data, rng):
    table = np.genfromtxt(shared_data / "orientations" / "nickel_ebsd.csv", delimiter=",", skip_header=1)
    scans = table[np.lexsort((table[:, 2], table[:, 3])), 4:].reshape(14, -1, 3, 3).mT
    usable = SO3().belongs(scans)
    sites = usable.any(axis=0)
    filled = np.where(usable[..., None, None], scans, np.eye(3))[:, sites]
    with_symmetry, without = (metric.fit_mean(filled, usable[:, sites]) for metric in (CUBIC, TURNS))
    assert (with_symmetry.variance <= without.variance + 1e-12).all()
    assert np.degrees(np.sqrt(np.median(with_symmetry.variance))) < 1
    points = SO3().validate(scans[usable])
    assert_allclose(CUBIC.mean(scrambled(CUBIC, points, rng)), CUBIC.mean(points), atol=1e-8)
