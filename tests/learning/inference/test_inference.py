import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import PlainRound, PlainSphere
from scipy import stats

from geodesica.learning import (
    FrechetMean,
    TangentPCA,
    chi_squared_test,
    find_outliers,
    one_sample_test,
    regression_test,
    two_sample_test,
)
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, Sphere, from_rotvec
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LeftInvariant, Round

ROTATIONS, TENSORS, LINE = BiInvariant(SO3()), AffineInvariant(SPD(3)), Euclidean(EuclideanSpace(1))
RUNS = 800  # a rate of 5% then has a standard error of 0.8%


def draw(metric, shape, spread, rng, shift=0.0):
    """Laws that are symmetric about a fixed point, which is therefore their mean."""
    chart = metric.chart(metric.manifold.random_point(1, 0)[0])
    return chart.base_point, chart.from_coords(shift + spread * rng.normal(size=(*np.atleast_1d(shape), chart.dim)))


@pytest.mark.parametrize(
    ("metric", "count", "spread"),
    [(ROTATIONS, 25, [0.3, 0.1, 0.01]), (ROTATIONS, 25, 1.0), (TENSORS, 60, 1.5)],
    ids=["tight rotations", "spread rotations", "spread tensors"],
)
def test_regions_cover_the_truth(metric, count, spread, rng):
    truth, sets = draw(metric, (RUNS, count), np.array(spread), rng)
    covered = [FrechetMean(metric).fit(points).confidence_region(0.95).contains(truth) for points in sets]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(
    "weights", [np.linspace(0, 1, 80), stats.expon.ppf(np.arange(80) / 80)], ids=["even", "skewed"]
)
def test_weighted_regions_cover_the_truth(weights, rng):
    truth, sets = draw(TENSORS, (RUNS, 80), 0.5, rng)
    covered = [FrechetMean(TENSORS).fit(x, sample_weight=weights).confidence_region().contains(truth) for x in sets]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(("metric", "spread"), [(TENSORS, 1.5), (Round(Sphere(2)), 0.7)], ids=repr)
def test_covariance_of_the_mean_has_the_curvature_term(metric, spread, rng):
    truth, sets = draw(metric, (200, 1500), spread, rng)
    observed = metric.squared_dist(metric.mean(sets), truth).mean()
    fits = [FrechetMean(metric).fit(sets[:, k]) for k in range(40)]
    assert np.mean([fit.confidence_region().covariance.trace() for fit in fits]) == pytest.approx(observed, rel=0.08)
    assert abs(np.log(np.mean([fit.variance_ / 200 for fit in fits]) / observed)) > 0.3


def test_region_on_the_line_is_students_interval(rng):
    values = rng.normal(3, 2, size=(9, 1))
    region = FrechetMean(LINE).fit(values).confidence_region(0.9)
    low, high = stats.ttest_1samp(values[:, 0], 0).confidence_interval(0.9)
    assert region.radii == pytest.approx([(high - low) / 2])
    assert_allclose(region.pvalue([[low], [high]]), 0.1)
    assert region.contains([[low - 1e-6], [low + 1e-6], [high - 1e-6], [high + 1e-6]]).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("metric", [TENSORS, ROTATIONS, PlainRound(PlainSphere())], ids=repr)
def test_the_ellipsoid_is_the_regions_edge(metric, rng):
    region = FrechetMean(metric).fit(draw(metric, 4000, 0.6, rng)[1]).confidence_region()
    tips = region.radii[:, None] * region.axes
    assert region.contains(region.chart.from_coords(0.97 * tips)).all()
    assert not region.contains(region.chart.from_coords(1.03 * tips)).any()


def test_the_antipode_is_no_mean(rng):
    sphere = Round(Sphere(2))
    truth, points = draw(sphere, 30, 0.1, rng)
    assert not FrechetMean(sphere).fit(points).confidence_region().contains(-truth)
    for method in ("hotelling", "permutation"):
        assert one_sample_test(sphere, points, -truth, method=method, random_state=0).pvalue < 0.001


def test_samples_on_a_submanifold(rng):
    turns = from_rotvec(np.outer(rng.normal(0, 0.3, 30), [0, 0, 1]))
    region = FrechetMean(ROTATIONS).fit(turns).confidence_region()
    assert region.threshold == pytest.approx(stats.t(29).ppf(0.975) ** 2)
    assert region.contains(region.centre)
    assert not region.contains(region.centre @ from_rotvec([1e-4, 0, 0]))
    same = FrechetMean(TENSORS).fit(np.tile(np.eye(3), (10, 1, 1))).confidence_region()
    assert same.contains(np.stack([np.eye(3), 1.001 * np.eye(3)])).tolist() == [True, False]


def test_regions_refuse_what_they_cannot_know(rng):
    points = draw(TENSORS, 20, 0.3, rng)[1]
    with pytest.raises(ValueError, match="at least 7 samples, but there are 6"):
        FrechetMean(TENSORS).fit(points[:6]).confidence_region()
    with pytest.raises(ValueError, match="weights make them worth"):
        FrechetMean(TENSORS).fit(points, sample_weight=2.0 ** -np.arange(20)).confidence_region()
    fitted = FrechetMean(TENSORS).fit(points)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fitted.confidence_region(95)
    points *= 2
    with pytest.raises(ValueError, match="changed since fit"):
        fitted.confidence_region()


@pytest.mark.parametrize(
    ("metric", "sizes", "spreads", "method"),
    [
        (TENSORS, (28, 90), (1.5, 0.3), "hotelling"),
        (ROTATIONS, (6, 9), (0.5, 0.5), "permutation"),
        (AffineInvariant(SPD(8)), (10, 25), (0.2, 0.4), "permutation"),
    ],
    ids=["unequal spreads", "few", "high dimension"],
)
def test_false_alarms(metric, sizes, spreads, method, rng):
    a, b = (draw(metric, (RUNS, size), spread, rng)[1] for size, spread in zip(sizes, spreads, strict=True))
    results = [two_sample_test(metric, *pair, n_permutations=99, random_state=rng) for pair in zip(a, b, strict=True)]
    assert results[0].method == method
    lowest = 0.025 if method == "hotelling" else 0.01  # the larger of two p-values is conservative
    assert lowest <= np.mean([result.pvalue <= 0.05 for result in results]) <= 0.075


@pytest.mark.parametrize("count", [10, 30])
def test_false_alarms_of_one_sample_and_of_pairs(count, rng):
    truth, subjects = draw(ROTATIONS, (RUNS, count), 0.5, rng)
    before, after = subjects @ from_rotvec(rng.normal(0, 0.05, (2, *subjects.shape[:2], 3)))
    options = {"n_permutations": 99, "random_state": rng}
    single = [one_sample_test(ROTATIONS, points, truth, **options).pvalue for points in subjects]
    paired = [two_sample_test(ROTATIONS, *x, paired=True, **options).pvalue for x in zip(before, after, strict=True)]
    for pvalues in (single, paired):
        assert np.mean(np.less_equal(pvalues, 0.05)) == pytest.approx(0.05, abs=0.025)


@pytest.mark.parametrize("count", [8, 40])
def test_pairing_finds_a_small_shift(count, rng):
    before = draw(TENSORS, count, 0.5, rng)[1]
    after = TENSORS.chart(before).from_coords(rng.normal(0.03, 0.01, (count, 6)))
    assert two_sample_test(TENSORS, before, after, paired=True, random_state=0).pvalue < 0.01
    assert two_sample_test(TENSORS, before, after, random_state=0).pvalue > 0.5


def test_a_shift_along_weak_directions_is_found_in_high_dimension(rng):
    metric, spread = AffineInvariant(SPD(8)), 1 / np.arange(1, 37)
    a, b = draw(metric, 12, spread, rng)[1], draw(metric, 12, spread, rng, shift=0.08)[1]
    assert two_sample_test(metric, a, b, random_state=0).pvalue < 0.01


def test_on_the_line_they_are_the_t_tests(rng):
    a, b = rng.normal(size=(12, 1)), rng.normal(0.5, 3, size=(20, 1))
    for ours, theirs in [
        (two_sample_test(LINE, a, b), stats.ttest_ind(a, b, equal_var=False)),
        (two_sample_test(LINE, a, b[:12], paired=True), stats.ttest_rel(a, b[:12])),
        (one_sample_test(LINE, b, [0.1]), stats.ttest_1samp(b, 0.1)),
    ]:
        assert_allclose([ours.statistic, ours.pvalue], [theirs.statistic[0] ** 2, theirs.pvalue[0]])


def test_few_samples_get_all_permutations(rng):
    values = rng.normal(0.5, size=(7, 1))
    sums = abs(np.array(list(itertools.product([1, -1], repeat=7))) @ values[:, 0])
    assert one_sample_test(LINE, values, [0.0]).pvalue == np.mean(sums >= sums[0] - 1e-12)
    assert two_sample_test(LINE, values[:3], values[:3] + 100).pvalue == 2 / 20


@pytest.mark.parametrize("count", [5, 40])
def test_results_do_not_depend_on_frames_or_units(count, rng):
    a, b = draw(TENSORS, (2, count), 0.4, rng)[1]
    mixing = 1e-6 * rng.normal(size=(3, 3))
    moved = two_sample_test(TENSORS, mixing @ a @ mixing.T, mixing @ b @ mixing.T)
    assert moved.pvalue == pytest.approx(two_sample_test(TENSORS, a, b).pvalue, rel=1e-6)


def test_hotelling_ignores_the_length_scale(rng):
    a, b = draw(LeftInvariant(SE3()), (2, 40), 0.3, rng)[1]
    pvalues = [two_sample_test(LeftInvariant(SE3(), scale), a, b).pvalue for scale in (1e-3, 1e3)]
    assert pvalues[0] == pytest.approx(pvalues[1], rel=1e-6)


@pytest.mark.parametrize("count", [5, 40])
def test_sets_without_spread(count, rng):
    same, varied = np.tile(np.eye(3), (count, 1, 1)), draw(TENSORS, count, 0.3, rng)[1]
    assert two_sample_test(TENSORS, same, same).pvalue == 1
    assert two_sample_test(TENSORS, varied, varied, paired=True).pvalue == 1
    assert two_sample_test(TENSORS, varied, varied).pvalue > 0.99
    assert two_sample_test(TENSORS, same, 2 * same).pvalue < 0.01
    assert one_sample_test(TENSORS, same, np.eye(3)).pvalue == 1


def test_bad_input_to_tests(rng):
    a = draw(TENSORS, 6, 0.3, rng)[1]
    for message, call in {
        "at least 3 independent samples": lambda: two_sample_test(TENSORS, a, a[:1]),
        "same length": lambda: two_sample_test(TENSORS, a, a[:4], paired=True),
        "more than 6 samples": lambda: two_sample_test(TENSORS, a, a, method="hotelling"),
        "method must be": lambda: two_sample_test(TENSORS, a, a, method="exact"),
        "Sample 0 of b": lambda: two_sample_test(TENSORS, a, -a),
        "one point": lambda: one_sample_test(TENSORS, a, a),
        r"\[1\] is nan": lambda: chi_squared_test([1, np.nan], 3),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_chi_squared_levels(rng):
    results = [chi_squared_test(squares, 6) for squares in np.square(rng.normal(size=(RUNS, 40, 6))).sum(axis=-1)]
    for pvalues in ([r.pvalue for r in results], [r.ks_pvalue for r in results], [r.pvalues for r in results]):
        assert np.mean(np.less(pvalues, 0.05)) == pytest.approx(0.05, abs=0.025)


def test_chi_squared_notices_a_wrong_scale_and_a_wrong_shape(rng):
    squares = rng.chisquare(6, 300)
    assert chi_squared_test(1.3 * squares, 6).pvalue < 1e-4
    assert chi_squared_test(0.7 * squares, 6).pvalue < 1e-4
    heavy = squares * rng.exponential(size=300)
    result = chi_squared_test(6 * heavy / heavy.mean(), 6)
    assert result.pvalue > 0.9
    assert result.ks_pvalue < 1e-4


def test_permutations_of_many_samples_are_not_all_held_at_once(rng):
    a, b = rng.normal(size=(2, 4000, 1)) + np.reshape([0, 0.03], (2, 1, 1))
    tracemalloc.start()
    result = two_sample_test(LINE, a, b, method="permutation", random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9999 * 8000 / 2
    assert_allclose(result.pvalue, stats.ttest_ind(a, b).pvalue[0], atol=0.02)
    assert_allclose(result.pvalue * 10_000, round(result.pvalue * 10_000))  # the truth counts once


def test_a_missed_visit_does_not_hide_an_effect_within_subjects(rng):
    subject, visit = np.divmod(np.arange(39), 2)
    rows = rng.normal(size=(39, 3)) + 3 * visit[:, None]
    assert regression_test("euclidean", rows, visit, groups=subject, random_state=0).pvalue < 0.005
    months = np.datetime64("2020-01") + visit
    assert regression_test("euclidean", rows, months, groups=subject, random_state=0).pvalue < 0.005


def test_one_sample_test_ignores_the_order_of_the_rows(rng):
    rows = rng.normal(0.3, size=(100, 1))
    given, ordered = (one_sample_test("euclidean", x, [0.0]).pvalue for x in (rows, np.sort(rows, axis=0)))
    assert given == pytest.approx(ordered)


def test_a_path_has_no_outliers_but_its_glitches(rng):
    times = np.linspace(0, 1, 600)
    path = np.column_stack([times, np.maximum(times - 0.7, 0) * 5]) + rng.normal(scale=0.001, size=(600, 2))
    path[[100, 550], 1] += 3
    found = set(find_outliers(TangentPCA("euclidean").fit(path), path).indices)
    assert {100, 550} <= found
    assert len(found) < 10
