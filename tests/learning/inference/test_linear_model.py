import tracemalloc
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import optional
from scipy.signal import lfilter

from geodesica import imaging
from geodesica.learning import FrechetMean, compare_metrics, one_sample_test, regression_test, two_sample_test
from geodesica.manifolds import SPD, EuclideanSpace
from geodesica.metrics import AffineInvariant, Euclidean

FLAT = Euclidean(EuclideanSpace(3))


@pytest.mark.parametrize("visits", [1, 4])
def test_coordinates_get_the_sandwich_statistic_of_least_squares(visits, rng):
    subject = np.arange(60) // visits
    columns = rng.normal(size=(60, 3))[subject] * [1, 1e6, 1e-6] + [5, 0, 0]
    rows = rng.normal(size=(60, 3)) + np.outer(columns[:, 0], [2, 0, 0])
    model = np.column_stack([columns / [1, 1e6, 1e-6], np.ones(60)])
    solver = np.linalg.pinv(model)
    errors = (rows - model @ solver @ rows) / np.sqrt(1 - visits * np.diag(model @ solver))[:, None]
    variances = np.square((solver[0][:, None] * errors).reshape(-1, visits, 3).sum(axis=1)).sum(axis=0)
    found = regression_test(FLAT, rows, columns[:, 0], columns[:, 1:], subject, 199, 0)
    assert_allclose(found.coefficients[0], solver[0] @ rows)
    sandwich = (solver[0] @ rows) ** 2 / variances
    alone = regression_test("euclidean", rows[:, :1], columns[:, 0], columns[:, 1:], subject, 9)
    assert_allclose(alone.coordinate_statistics, sandwich[:1])
    assert (found.coordinate_statistics <= sandwich * (1 + 1e-9)).all()  # a family gives the variance a floor
    assert (found.coordinate_pvalues < 0.02).tolist() == [True, False, False]
    fields = [imaging.Field(row[:, None, None]) for row in rows]
    voxels = imaging.regression_test(fields, columns[:, 0], columns[:, 1:], subject, n_permutations=199, random_state=0)
    assert_allclose(voxels.pvalue.ravel(), found.coordinate_pvalues)


def test_levels_with_visits_a_confound_and_unequal_spreads(rng):
    subject, alarms = np.repeat(np.arange(40), np.arange(40) % 3 + 1), []
    patient = subject < 10
    for _ in range(300):
        age = patient + rng.normal(size=len(subject))
        rows = (rng.normal(size=(40, 3))[subject] + 0.3 * rng.normal(size=(len(age), 3))) * (1 + 2 * patient[:, None])
        found = regression_test(FLAT, rows + 3 * age[:, None], patient, age, subject, 99, rng)
        alarms.append([found.pvalue <= 0.05, found.coordinate_pvalues.min() <= 0.05])
    assert (abs(np.mean(alarms, axis=0) - 0.045) <= 0.03).all()


def test_copies_in_a_group_add_nothing(rng):
    a, b = rng.normal(size=(2, 6, 3))
    copies, groups = [np.repeat(rows, 5, axis=0) for rows in (a, b)], np.arange(60) // 5
    assert two_sample_test(FLAT, *copies, groups=groups).pvalue == two_sample_test(FLAT, a, b).pvalue
    assert one_sample_test(FLAT, copies[0], b[0], groups=groups[:30]).pvalue == one_sample_test(FLAT, a, b[0]).pvalue
    region = FrechetMean(FLAT).fit(copies[0]).confidence_region(groups=groups[:30])
    assert_allclose(region.covariance, np.cov(a.T) / 6)
    assert region.dof == pytest.approx(5)


def test_pairs_show_an_effect_that_the_subjects_hide(rng):
    subject, after = np.divmod(np.arange(24), 2)
    rows = 10 * rng.normal(size=(12, 3))[subject] + 0.1 * rng.normal(size=(24, 3)) + np.outer(after, [0.4, 0, 0])
    assert regression_test(FLAT, rows, after, groups=subject, random_state=0).pvalue < 0.01
    assert regression_test(FLAT, rows, after, random_state=0).pvalue > 0.5


def test_designs_that_cannot_answer(rng):
    rows, age = rng.normal(size=(22, 3)), rng.normal(size=22)
    for message, arguments in {
        "'months' of tested follows from column 'age'": ({"months": 12 * age}, {"iq": age**2, "age": age}),
        "'site' of tested is the same": ({"site": np.ones(22)},),
        "'age' of confounds has no finite value in row 3": (age**2, {"age": np.where(age == age[3], np.nan, age)}),
        "rests on rows 0 and 1": (np.arange(22) < 2,),
        "holds 'f' in row 0": (["f", "m"] * 11,),
        r"groups\[21\] is missing": (age, None, [*range(21), None]),
        "only 2 independent groups": (age, None, [0, 1] * 11),
    }.items():
        with pytest.raises(ValueError, match=message):
            regression_test(FLAT, rows, *arguments)


def test_dates_count_in_seconds_whatever_their_zones(rng):
    hours = rng.uniform(0, 1e4, 12)
    dates = [datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in hours]
    dates = [date.astimezone(timezone(timedelta(hours=k))) for k, date in enumerate(dates)]
    assert_allclose(regression_test(FLAT, np.outer(hours, [1, 2, 3]), dates).coefficients * 3600, [[1, 2, 3]])
    with pytest.raises(ValueError, match=r"row 11.*time zone"):
        regression_test(FLAT, np.outer(hours, [1, 2, 3]), [*dates[:11], datetime(2020, 1, 1)])


def test_groups_that_straddle_chunks(rng):
    rows, groups, weights = rng.normal(size=(200, 3)), rng.integers(20, size=200), np.arange(200) // 50.0
    sums = np.array([weights[groups == k] @ (rows - np.average(rows, 0, weights))[groups == k] for k in range(20)])
    sums /= weights.sum() * np.sqrt(1 - np.bincount(groups, weights) / weights.sum())[:, None]
    chunked = optional("dask.array").from_array(rows, (50, 3))
    regions = [
        FrechetMean(FLAT).fit(X, sample_weight=weights).confidence_region(groups=groups) for X in (rows, chunked)
    ]
    for region in regions:
        assert_allclose(region.covariance, sums.T @ sums)
    assert_allclose(*(region.pvalue(0.1 * rows[:3]) for region in regions))


@pytest.mark.parametrize(("first", "second", "shape"), [(10, 40, ()), (9, 9, (6,))])
def test_a_family_of_skewed_and_unequally_spread_voxels(first, second, shape, rng):
    metric, alarms = Euclidean(EuclideanSpace(6)) if shape else None, 0
    for _ in range(40):
        values = rng.gamma(2, size=(first + second, 10, 10, 1, *shape)) - 2
        a, b = (map(imaging.Field, each) for each in (3 * values[:first], values[first:]))
        alarms += imaging.group_test(a, b, n_permutations=59, metric=metric, random_state=rng).significant().any()
    assert alarms <= 5  # at 5% there are 2


def test_a_family_of_differences_that_are_skewed_either_way(rng):
    (subject, after), signs, alarms = np.divmod(np.arange(60), 2), [1, -1] * 250, 0
    for _ in range(40):
        rows = rng.normal(size=(30, 500))[subject] + (rng.gamma(2, size=(60, 500)) - 2) * signs * after[:, None]
        fields = [imaging.Field(row[:, None, None]) for row in rows]
        found = imaging.regression_test(fields, after, groups=subject, n_permutations=59, random_state=rng)
        alarms += found.significant().any()
    assert alarms <= 4  # at 5% there are 2


def test_three_samples_can_differ_from_many(rng):
    a, b = np.split(rng.normal(size=(23, 1)), [3])
    assert two_sample_test("euclidean", a + 30, b, random_state=0).pvalue < 0.02
    assert two_sample_test("euclidean", 30 * (a - a.mean(axis=0)) + 5, b, random_state=0).pvalue > 0.1


def test_one_test_of_few_samples_under_skew_or_unequal_spreads(rng):
    flat, options = Euclidean(EuclideanSpace(6)), {"n_permutations": 59, "random_state": rng}
    z = rng.normal(size=(200, 24, 3, 4))
    skewed = [one_sample_test(Euclidean(SPD(3)), X, 4 * np.eye(3), **options).pvalue for X in z @ z.mT]
    unequal = [two_sample_test(flat, 3 * a, b, **options).pvalue for a, b in rng.normal(size=(200, 2, 7, 6))]
    assert (np.mean(np.array([skewed, unequal]) <= 0.05, axis=1) <= 0.09).all()  # flips alone give 14% and 24%


def test_draws_come_in_batches(rng):
    a, b = rng.normal(size=(2, 12, 3))
    tracemalloc.start()
    two_sample_test(FLAT, a, b, n_permutations=400_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # all draws at once take 77 MB


def test_regions_cover_under_serial_correlation(rng):
    series = lfilter([1], [1, -0.6], rng.normal(size=(300, 400, 3)), axis=1)[:, 100:]
    assert np.mean([FrechetMean(FLAT).fit(rows).confidence_region().contains(np.zeros(3)) for rows in series]) >= 0.9


def test_a_slow_series_is_seldom_decisive_for_the_wrong_metric(rng):
    right, wrong = AffineInvariant(SPD(2)), Euclidean(SPD(2))
    series = lfilter([0.02], [1, -0.98], rng.normal(size=(20, 500, 3)), axis=1)[:, 200:]
    found = [compare_metrics(right.chart(np.eye(2)).from_coords(rows), [right, wrong]) for rows in series]
    assert sum(each.decisive and each.best == wrong for each in found) <= 1
