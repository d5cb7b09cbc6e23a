"""What the estimators that move each domain share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from geodesica._typing import Array
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning._base.labels import as_labels, label_codes
from geodesica.learning._base.nearest import distance, nearest_centre
from geodesica.learning._base.point_output import PointTransformerMixin
from geodesica.metrics.core.means.subsample import spread_evenly

Members = dict[Any, Array]

_FEWEST, _MOST = 8, 64  # samples that are looked at for a mixture of domains
_CLOSER = 0.8  # the ratio of mean squared distances that shows one
_PASS_DOMAINS = (
    "Pass domains. In a pipeline, call sklearn.set_config(enable_metadata_routing=True) first. In place of "
    "scoring='roc_auc' and the like, give geodesica.learning.DomainScorer('roc_auc')."
)


def domain_members(domains: ArrayLike | None, count: int) -> Members:
    """The rows of each domain. One label stands for all samples, and None is a domain like any other."""
    if domains is None or np.isscalar(domains):
        return {domains: np.arange(count)} if count else {}
    labels = as_labels(domains)
    if labels.shape == (count,) == (1,) and labels.dtype.kind in "biuU":  # an online trial
        return {labels.item(): np.arange(1)}
    codes = label_codes(labels, count, "domains")
    rows = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    return {labels.item(own[0]): own for own in rows if len(own)}


class DomainTransformer(OneToOneFeatureMixin, PointTransformerMixin, MetricEstimator, ABC):
    """Carries each domain from its own mean to `centre_`, where it may be scaled to `variance_`."""

    __metadata_request__fit = __metadata_request__transform = {"domains": True}  # noqa: RUF012

    centre_: Array
    variance_: float

    @property
    @abstractmethod
    def means_(self) -> dict[Any, Array]:
        """The mean of each domain that has been seen."""

    def _carried(self, points: Array, mean: Array) -> Array:
        if np.array_equal(mean, self.centre_):
            return points
        return self.metric_.unchecked.translate(points, mean, self.centre_)

    def _factor(self, variance: float) -> float:
        """A domain whose samples differ only by rounding is not blown up."""
        return (self.variance_ / variance) ** 0.5 if variance > 1e-16 * self.variance_ > 0 else 1.0

    def _scaled(self, points: Array, variance: float) -> Array:
        factor = self._factor(variance)
        return points if factor == 1 else self.metric_.unchecked.geodesic(self.centre_, points, np.array(factor))

    def _own_mean(self, points: Array, name: Any) -> tuple[Array, float]:
        """The mean and variance of a domain that has not been seen."""
        if len(points) < 2:
            which = "X came without domains, so it is a new domain" if name is None else f"The domain {name!r} is new"
            raise ValueError(
                f"{which}, and one sample does not show its mean. Name one of {list(self.means_)} in domains, pass "
                "more samples at once, or let Recentre.partial_fit follow the stream."
            )
        found = self.metric_.fit_mean(points)
        return found.mean, float(found.variance)

    def _refuse_mixture(self, points: Array, mean: Array) -> None:
        """In places, scikit-learn drops `domains` without a word. The samples would then be moved as one."""
        if len(points) < _FEWEST or len(self.means_) < 2:
            return
        some = points[spread_evenly(len(points), _MOST)]
        (nearest,) = nearest_centre(self.metric_, some, np.stack(list(self.means_.values())), distance)
        if nearest @ nearest < _CLOSER * self.metric_.unchecked.squared_dist(some, mean).sum():
            raise ValueError(f"X came without domains, but holds samples of other fitted ones. {_PASS_DOMAINS}")

    def _doubt_mixture(self, variance: float) -> None:
        """Two new domains add half the variance between domains to that within. One may also be just more spread."""
        if (count := len(self.means_)) < 2:
            return
        between = self.metric_.fit_mean(np.stack(list(self.means_.values()))).variance * count / (count - 1)
        if variance > self.variance_ + between / 4:
            message = "X came without domains and is centred as one, but is spread as if it held several."
            warnings.warn(f"{message} {_PASS_DOMAINS}", stacklevel=4)

    def _on_manifold(self, moved: Array) -> Array:
        """Geodesics may end, as Euclidean ones do at the edge of `SPD`."""
        metric = self.metric_
        if not metric.injectivity_radius and not (valid := metric.manifold.belongs(moved)).all():
            raise ValueError(
                f"Moving its domain carries sample {valid.argmin()} off {metric.manifold!r}, where the geodesics of "
                f"{type(metric).__name__} end. Use another metric, such as 'log-euclidean' for matrices."
            )
        return moved


class DomainScorer:
    """A scikit-learn scorer that hands `domains` to a pipeline or a search over one, as named scorers do not.

    Args:
        scoring: A scorer or its name, such as `"roc_auc"`. It judges the last step on the output of the others.

    Examples:
        >>> import numpy as np
        >>> from sklearn import config_context
        >>> from sklearn.pipeline import make_pipeline
        >>> from geodesica.learning import DomainScorer, MinimumDistanceClassifier, Recentre
        >>> points, labels = np.array([[0.0], [1.0]]), [0, 1]
        >>> model = make_pipeline(Recentre("euclidean"), MinimumDistanceClassifier("euclidean"))
        >>> with config_context(enable_metadata_routing=True):
        ...     model = model.fit(points, labels, domains="Monday")
        ...     float(DomainScorer("accuracy")(model, points + 10, labels, domains="Tuesday"))
        1.0
    """

    def __init__(self, scoring: str | Callable[..., float]) -> None:
        self.scoring, self._scorer = scoring, get_scorer(scoring)

    def __repr__(self) -> str:
        return f"DomainScorer({self.scoring!r})"

    def __call__(self, pipeline: Any, X: Any, y: ArrayLike, domains: ArrayLike | None = None) -> float:
        pipeline = getattr(pipeline, "best_estimator_", pipeline)
        metadata = {} if domains is None else {"domains": domains}
        return self._scorer(pipeline[-1], pipeline[:-1].transform(X, **metadata), y)

    def get_metadata_routing(self) -> MetadataRequest:
        """Tell scikit-learn's metadata routing what this scorer needs.

        Returns:
            A request for `domains`.
        """
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="domains", alias=True)
        return request
