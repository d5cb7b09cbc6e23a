import numpy as np
import pytest
from plain import PlainAffine, spectral

from geodesica.learning import RiemannianGaussian, WrappedGaussian, compare_metrics
from geodesica.manifolds import SPD, EuclideanSpace, Sphere
from geodesica.metrics import AffineInvariant, Euclidean, QuotientMetric, Round

AFFINE, FLAT = AffineInvariant(SPD(3)), Euclidean(SPD(3))
CENTRE = np.array([[4.0, 1, 0], [1, 2, 0], [0, 0, 1]])


def noise(count, size, rng):
    entries = rng.normal(scale=size, size=(count, 3, 3))
    return (entries + entries.mT) / 2


def additive(count, size, rng):
    return CENTRE + noise(count, size, rng)


def multiplicative(count, size, rng):
    root = spectral(np.sqrt, CENTRE)
    return root @ spectral(np.exp, noise(count, size, rng)) @ root


@pytest.mark.parametrize(("draw", "size", "truth"), [(additive, 0.2, FLAT), (multiplicative, 0.3, AFFINE)])
def test_the_noise_decides_at_any_scale(draw, size, truth, rng):
    tensors = draw(2000, size, rng)
    results = [compare_metrics(scale * tensors, [AFFINE, FLAT]) for scale in (1, 1e-9, 1e6)]
    for result, scale in zip(results, (1, 1e-9, 1e6), strict=True):
        assert result.best == truth
        assert result.decisive
        assert f"favour {type(truth).__name__}" in str(result)
        for score, unscaled in zip(result.scores, results[0].scores, strict=True):
            assert score.log_likelihood == pytest.approx(unscaled.log_likelihood - 6 * np.log(scale), abs=1e-6)


def test_slight_noise_tells_nothing(rng):
    results = [compare_metrics(multiplicative(100, 1e-4, rng), [AFFINE, FLAT]) for _ in range(100)]
    assert sum(result.decisive for result in results) <= 10
    assert "cannot tell" in next(result for result in results if not result.decisive).verdict


def test_one_geometry_ties_with_itself(rng):
    metrics = {"ours": AFFINE, "half": AffineInvariant(SPD(3), 0.5), "plain": PlainAffine(SPD(3))}
    result = compare_metrics(multiplicative(60, 0.3, rng), metrics, cv=2)
    assert all(score.tied and score.gap < 1e-6 for score in result.scores)


def test_likelihood_and_its_error_in_closed_form(rng):
    (score,) = compare_metrics(rng.normal(size=(5000, 4)), [Euclidean(EuclideanSpace(4))]).scores
    assert score.log_likelihood_error == pytest.approx(np.sqrt(2 / 5000), rel=0.1)
    assert score.log_likelihood == pytest.approx(-2 * np.log(2 * np.pi * np.e), abs=4 * score.log_likelihood_error)
    assert score.swelling is None


def test_swelling_and_modes(rng):
    tensors = multiplicative(300, 0.8, rng)
    affine, flat = compare_metrics(tensors, [AFFINE, FLAT], cv=2).scores
    assert (affine.swelling, affine.modes_off) == (pytest.approx(1), 0)
    assert flat.swelling == pytest.approx(
        np.linalg.det(tensors.mean(0)) / np.exp(np.log(np.linalg.det(tensors)).mean())
    )
    assert flat.modes_off > 0


def test_groups_are_held_out_whole(rng):
    """Each group is a tight cluster with a label of its own choosing, which only a leak could predict."""
    metric, groups = Euclidean(EuclideanSpace(30)), np.repeat(np.arange(20), 15)
    points = rng.normal(size=(20, 30))[groups] + rng.normal(scale=0.3, size=(300, 30))
    labels = np.where(groups % 2, "left", "right")
    leaky, fair = (compare_metrics(points, [metric], labels, groups=given).scores[0] for given in (None, groups))
    assert leaky.accuracy > 0.8
    assert fair.accuracy < 0.7
    assert fair.accuracy_error > 1.5 * np.sqrt(0.25 / 300)


def test_outliers_do_not_excuse_a_poor_metric(rng):
    tensors = multiplicative(300, 0.5, rng)
    tensors[0] *= 300
    result = compare_metrics(tensors, [AFFINE, FLAT], cv=2)
    assert result.scores[1].gap < 2 * result.scores[1].gap_error
    assert result.decisive


def test_a_quotient_pays_for_its_images(rng):
    sphere = Round(Sphere(2))
    points = WrappedGaussian.from_moments(sphere, [0, 0, 1.0], 0.01 * np.eye(2)).sample(200, rng)
    result = compare_metrics(points, [sphere, QuotientMetric(sphere, [-np.eye(3)])], law=RiemannianGaussian, cv=2)
    assert result.scores[1].gap == pytest.approx(np.log(2), abs=0.01)


def test_a_metric_without_a_law_is_reported(rng):
    tensors = multiplicative(200, 0.2, rng)
    tensors /= np.trace(tensors, axis1=1, axis2=2)[:, None, None]
    result = compare_metrics(tensors, [AFFINE, FLAT])
    assert result.scores[1].log_likelihood is None
    assert "No likelihood for Euclidean: The covariance" in str(result)
    with pytest.raises(ValueError, match=r"cannot be compared.*singular"):
        compare_metrics(tensors, [FLAT])


def test_bad_input(rng):
    tensors = additive(20, 0.1, rng)
    for message, call in {
        "must be a list": lambda: compare_metrics(tensors, AFFINE),
        "no common measure": lambda: compare_metrics(tensors, [AFFINE, Euclidean(SPD(2))]),
        "each of the 20 samples": lambda: compare_metrics(tensors, [AFFINE], [0, 1]),
        "two classes": lambda: compare_metrics(tensors, [AFFINE], rng.random(20)),
        r"groups\[0\] is missing": lambda: compare_metrics(tensors, [AFFINE], groups=np.full(20, np.nan)),
        r"y\[1\] is missing": lambda: compare_metrics(tensors, [AFFINE], ["a", None, "b", "b"] * 5),
        "within one group": lambda: compare_metrics(tensors, [AFFINE], [0, 1] * 10, groups=["p", "q"] * 10),
        "at least 4 samples": lambda: compare_metrics(tensors[:3], [AFFINE]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
