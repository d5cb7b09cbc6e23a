"""Which metric suits the data."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from geodesica._progress import report
from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import as_samples
from geodesica.learning.classification.minimum_distance import MinimumDistanceClassifier
from geodesica.learning.decomposition.tangent_pca import TangentPCA
from geodesica.learning.distributions.gaussian import WrappedGaussian
from geodesica.learning.distributions.truncated_normal import RareMassError
from geodesica.learning.model_selection.folds import Folds, serial_groups
from geodesica.manifolds import SPD
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.names import MetricLike, resolve_metric

N_SIGMAS = 3
_LEVEL = 0.05
_ROUNDING = 1e-7  # of a log likelihood

Factory = Callable[[RiemannianMetric], Any]


class MetricScore(NamedTuple):
    """How one metric fares in `compare_metrics`. None stands for what could not be measured."""

    name: str
    """The key or the name under which the metric was given, or else the name of its class."""
    metric: RiemannianMetric
    """The metric itself."""
    mean: Array
    """The Fréchet mean of all samples."""
    swelling: float | None
    """For SPD matrices, the determinant of the mean over the geometric mean of the samples' determinants."""
    modes_off: int
    """How many principal modes leave the manifold within three standard deviations of the mean."""
    first_mode: Array
    """The points at −3, 0 and 3 standard deviations along the first principal mode."""
    log_likelihood: float | None = None
    """The mean held-out log density, against the plain volume of the points' entries, which metrics share."""
    log_likelihood_error: float | None = None
    """The standard error of `log_likelihood`."""
    gap: float | None = None
    """How far `log_likelihood` is below the best."""
    gap_error: float | None = None
    """The standard error of `gap`. It comes from paired differences, so it is far below `log_likelihood_error`."""
    tied: bool = False
    """Whether the data cannot tell this metric from the best. True for the best itself."""
    accuracy: float | None = None
    """The share of held-out samples that the classifier labels rightly."""
    accuracy_error: float | None = None
    """The standard error of `accuracy`."""
    note: str = ""
    """Why there is no likelihood."""


@dataclass(frozen=True)
class MetricComparison:
    """The result of `compare_metrics`. Print it for a table and a verdict.

    Attributes:
        scores: The result for each metric, in the order in which they were given.
    """

    scores: list[MetricScore]

    @property
    def ranking(self) -> list[MetricScore]:
        """The scores that have a likelihood, the highest first."""
        return sorted((score for score in self.scores if score.gap is not None), key=lambda score: score.gap or 0.0)

    @property
    def best(self) -> RiemannianMetric | None:
        """The metric with the highest held-out likelihood. None only if labelled data got no likelihood at all."""
        return self.ranking[0].metric if self.ranking else None

    @property
    def decisive(self) -> bool:
        """Whether the best metric beats each of the others by more than chance explains, at the 5% level."""
        return sum(score.tied for score in self.scores) == 1

    @property
    def verdict(self) -> str:
        """The outcome, in a sentence."""
        tied = [score.name for score in self.ranking if score.tied]
        if not tied:
            return "No metric could be ranked by likelihood."
        if len(tied) > 1:
            return f"The data cannot tell {', '.join(tied[:-1])} and {tied[-1]} apart."
        if len(self.ranking) == 1:
            return f"Only {tied[0]} has a likelihood."
        return f"The data favour {tied[0]}, ahead of {self.ranking[1].name}."

    def table(self) -> str:
        """Lay the scores out as plain text.

        Returns:
            A header, and a line for each metric.
        """
        columns = {
            "metric": [score.name for score in self.scores],
            "swelling": ["" if score.swelling is None else f"{score.swelling:.4g}" for score in self.scores],
            "modes off": [str(score.modes_off) for score in self.scores],
            "log likelihood": [_with_error(score.log_likelihood, score.log_likelihood_error) for score in self.scores],
            "below best": [_with_error(score.gap, score.gap_error) for score in self.scores],
            "accuracy": [_with_error(score.accuracy, score.accuracy_error) for score in self.scores],
        }
        padded = [_aligned([header, *cells]) for header, cells in columns.items() if any(cells)]
        return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))

    @property
    def notes(self) -> list[str]:
        """A sentence for each metric that has no likelihood, with the reason."""
        return [f"No likelihood for {score.name}: {score.note}" for score in self.scores if score.note]

    def __str__(self) -> str:
        return "\n".join([self.table(), *self.notes, self.verdict])


def compare_metrics(
    X: ArrayLike,
    metrics: Iterable[MetricLike] | Mapping[str, MetricLike],
    y: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    cv: int = 5,
    law: Factory = WrappedGaussian,
    classifier: Factory = MinimumDistanceClassifier,
    random_state: Seed = 0,
) -> MetricComparison:
    """Choose a metric by cross-validation: rank each by the held-out likelihood of a Gaussian under it.

    Args:
        X: Points of shape (n_samples, *point_shape).
        metrics: Metrics on one manifold, or names such as "affine-invariant". A mapping gives them names of your own.
        y: Class labels, for the cross-validated accuracy of `classifier`, or None for no accuracy. The likelihood is
            that of all classes together.
        groups: Samples that share a value, such as a subject or a run, are held out together and counted as dependent.
            With None, if successive samples are correlated, the likelihood takes stretches of them for groups.
        cv: The number of folds.
        law: Takes a metric to the distribution that is fitted.
        classifier: Takes a metric to the classifier that is fitted.
        random_state: A seed or a NumPy generator, which shuffles the folds.

    Returns:
        The scores of the metrics, the `best` one, and whether its lead is `decisive`.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import WrappedGaussian, compare_metrics
        >>> truth = WrappedGaussian.from_moments("log-euclidean", np.eye(2), 0.5 * np.eye(3))
        >>> compare_metrics(truth.sample(200, random_state=0), ["log-euclidean", "euclidean"]).verdict
        'The data favour log-euclidean, ahead of euclidean.'
    """
    named = _named(metrics, as_samples(X, "X"))
    points = next(iter(named.values())).manifold.validate_samples(X, "X")
    folds = apart = Folds(len(points), y, groups, cv, random_state)
    if groups is None and (stretches := serial_groups(points, cv)) is not None:
        apart = Folds(len(points), None, stretches, cv, random_state)
    scores: list[MetricScore] = []
    likelihoods = {}
    for name, metric in named.items():
        report("Comparing metrics", len(scores) / len(named))
        score = _describe(name, metric, points)
        if folds.labels is not None:
            with suppress(RareMassError):  # a Gaussian classifier may have no distributions under this metric
                hits = np.empty(len(points))
                for train, test in folds:
                    fitted = classifier(metric).fit(points[train], folds.labels[train])
                    hits[test] = fitted.predict(points[test]) == folds.labels[test]
                score = score._replace(accuracy=float(hits.mean()), accuracy_error=folds.standard_error(hits))
        try:
            likelihoods[name] = _held_out(law, metric, points, apart)
        except ValueError as error:
            score = score._replace(note=str(error))
        scores.append(score)
    if not likelihoods and y is None:
        raise ValueError(f"The metrics cannot be compared. {scores[0].note}")
    return MetricComparison([_ranked(score, likelihoods, apart) for score in scores])


def _named(metrics: Iterable[MetricLike] | Mapping[str, MetricLike], X: Array) -> dict[str, RiemannianMetric]:
    listed: list[Any] = []
    if isinstance(metrics, Iterable) and not isinstance(metrics, str):
        listed = list(metrics.values() if isinstance(metrics, Mapping) else metrics)
    if not listed or not all(isinstance(x, RiemannianMetric | str) for x in listed):
        raise ValueError('metrics must be a list such as [AffineInvariant(SPD(3)), "euclidean"].')
    given = [resolve_metric(metric, X) for metric in listed]
    for metric in given:
        own, first = metric.manifold, given[0].manifold
        if (own.dim, tuple(own.point_shape)) != (first.dim, tuple(first.point_shape)):
            raise ValueError(f"Likelihoods on {first!r} and {own!r} have no common measure. Use one manifold.")
    if isinstance(metrics, Mapping):
        return dict(zip(map(str, metrics), given, strict=True))
    kinds = [metric if isinstance(metric, str) else type(metric).__name__ for metric in listed]
    return {kind if kinds.count(kind) == 1 else f"{kind} {k}": given[k] for k, kind in enumerate(kinds)}


def _describe(name: str, metric: RiemannianMetric, points: Array) -> MetricScore:
    pca, swelling = TangentPCA(metric).fit(points), None
    if isinstance(metric.manifold, SPD):
        excess = np.linalg.slogdet(pca.mean_).logabsdet - np.linalg.slogdet(points).logabsdet.mean()
        swelling = math.exp(min(excess, 700))
    tips = N_SIGMAS * np.sqrt(pca.explained_variance_)[:, None] * pca.components_
    modes_off = int((pca.chart_.leaves_manifold(tips) | pca.chart_.leaves_manifold(-tips)).sum())
    return MetricScore(name, metric, pca.mean_, swelling, modes_off, pca.mode(0, [-N_SIGMAS, 0, N_SIGMAS]))


def _held_out(law: Factory, metric: RiemannianMetric, points: Array, folds: Folds) -> tuple[Array, float]:
    """Each sample's log density on the common measure, and the error of the normalisers, which does not average out."""
    densities, errors = np.empty(len(points)), []
    for train, test in folds:
        fitted = law(metric).fit(points[train])
        densities[test] = fitted.score_samples(points[test])
        errors.append(getattr(fitted, "log_normalizer_error_", 0.0))
    densities += metric.log_volume_element(points)  # last, so that a distribution that refuses does so at once
    if not np.isfinite(densities).all():
        raise ValueError(f"Sample {np.argmin(np.isfinite(densities))} has no finite density under the fitted model.")
    return densities, float(np.mean(errors))


def _ranked(score: MetricScore, likelihoods: dict[str, tuple[Array, float]], folds: Folds) -> MetricScore:
    if score.name not in likelihoods:
        return score
    own, best = likelihoods[score.name], max(likelihoods.values(), key=lambda pair: pair[0].mean())
    gaps, systematic = best[0] - own[0], 0.0 if own is best else math.hypot(best[1], own[1])
    # The best was picked after the fact, so the level is shared among all ordered pairs.
    margin = stdtrit(folds.n_groups - 1, 1 - _LEVEL / max(len(likelihoods) * (len(likelihoods) - 1), 1))
    # A few samples that a poor metric all but rules out swell the error more than the gap. Capping them only lowers
    # the gap, so it is fair to look again.
    tied = all(
        values.mean() <= margin * math.hypot(folds.standard_error(values), systematic) + _ROUNDING
        for values in (gaps, np.minimum(gaps, np.quantile(gaps, 0.95)))
    )
    return score._replace(
        log_likelihood=float(own[0].mean()),
        log_likelihood_error=math.hypot(folds.standard_error(own[0]), own[1]),
        gap=float(best[0].mean() - own[0].mean()),
        gap_error=math.hypot(folds.standard_error(gaps), systematic),
        tied=tied,
    )


def _aligned(cells: list[str]) -> list[str]:
    return [cell.ljust(max(map(len, cells))) for cell in cells]


def _with_error(value: float | None, error: float | None) -> str:
    if value is None or not error:
        return "" if value is None else f"{value:.4g}"
    digits = min(max(1 - math.floor(math.log10(error)), 0), 6)
    return f"{value:.{digits}f} ± {error:.{digits}f}"
