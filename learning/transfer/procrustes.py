"""Matching domains by their classes."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted
from geodesica.learning._base.label_means import means_by_label, means_of_groups
from geodesica.learning._base.labels import check_labels
from geodesica.learning.transfer.domains import DomainTransformer, domain_members
from geodesica.learning.transfer.turns import Turn, best_turn
from geodesica.metrics.names import MetricLike


class ProcrustesAlignment(DomainTransformer):
    """Riemannian Procrustes analysis (RPA): supervised transfer learning between sessions or subjects.

    Each domain is recentred, stretched and rotated, so that its class means meet the target's. The target's samples
    stay as they are, and each domain's classes are weighted to the target's proportions. Under the affine-invariant
    metric on `SPD` the rotation is a congruence, which keeps all distances. Under any other it is the least rotation of
    the tangent space. Only `fit` sees labels, so a domain that it has not seen is not rotated.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        target: The label of the domain that the model is for. A few of its samples of each class must be fitted.

    Attributes:
        centre_: The target's mean.
        variance_: Its Fréchet variance.

    References:
        Rodrigues, Jutten and Congedo (2019). Riemannian Procrustes analysis: transfer learning for brain-computer
        interfaces. IEEE Transactions on Biomedical Engineering 66(8).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import ProcrustesAlignment
        >>> points, labels = [[1.0, 1], [3, 1], [10, 10], [10, 20]], ["rest", "move", "rest", "move"]
        >>> ProcrustesAlignment("euclidean", "new").fit_transform(points, labels, ["new", "new", "old", "old"]).round(6)
        array([[1., 1.], [3., 1.], [1., 1.], [3., 1.]])
    """

    def __init__(self, metric: MetricLike, target: Any) -> None:
        self.metric = metric
        self.target = target

    @property
    def means_(self) -> dict[Any, Array]:
        """The weighted mean of each fitted domain."""
        check_fitted(self, "centre_")
        return {name: mean for name, (mean, _) in self._moments.items()}

    def fit(self, X: ArrayLike, y: ArrayLike, domains: ArrayLike | None = None) -> Self:
        """Find the map from each domain to the target.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: The class label of each sample, of shape (n_samples,).
            domains: The domain label of each sample, of shape (n_samples,), or one label for all. The target must be
                among them.

        Returns:
            The fitted estimator.
        """
        self.fit_transform(X, y, domains)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike, domains: ArrayLike | None = None) -> Array:
        """Find the map from each domain to the target, and apply it to the samples.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: The class label of each sample, of shape (n_samples,).
            domains: The domain label of each sample, of shape (n_samples,), or one label for all. The target must be
                among them.

        Returns:
            The aligned points, in the shape of `X`.
        """
        points = self._valid_fit_input(X, None)[0]
        classes, codes = np.unique(check_labels(y, len(points)), return_inverse=True)
        members = domain_members(domains, len(points))
        if self.target not in members:
            raise ValueError(
                f"The target {np.array(self.target).tolist()!r} is not among the fitted domains {list(members)}. "
                "Pass domains, and keep some labelled samples of the target in each training set, or use Recentre."
            )
        shares = np.bincount(codes[members[self.target]], minlength=len(classes)) / len(members[self.target])
        if len(wanted := np.flatnonzero(shares)) < 2:
            raise ValueError(f"The target {self.target!r} has samples of one class only. Add some of another.")
        weights = np.empty(len(points))
        for name, rows in members.items():
            counts = np.bincount(codes[rows], minlength=len(classes))
            if lacking := classes[(shares > 0) & (counts == 0)].tolist():
                raise ValueError(
                    f"The domain {name!r} has no sample of the target's class {lacking[0]!r}. Leave either out."
                )
            weights[rows] = shares[codes[rows]] / counts[codes[rows]]
        metric, counted = self.metric_, [rows[weights[rows] > 0] for rows in members.values()]
        self._moments = dict(
            zip(members, zip(*means_of_groups(metric, points, weights, counted), strict=True), strict=True)
        )
        self.centre_, self.variance_ = self._moments[self.target]
        self._target, out = self.target, points.copy()
        self._turns: dict[Any, Turn] = {}

        def class_means(rows: Array) -> Array:
            return means_by_label(metric, out[rows], weights[rows], codes[rows], wanted)[0]

        targets = class_means(members.pop(self.target))
        for name, rows in members.items():
            out[rows] = self._matched(points[rows], *self._moments[name])
            self._on_manifold(out)
            self._turns[name] = best_turn(metric, self.centre_, class_means(rows), targets, shares[wanted])
            out[rows] = self._turns[name](out[rows])
        return self._on_manifold(out)

    def transform(self, X: ArrayLike, domains: ArrayLike | None = None) -> Array:
        """Align points with the target.

        Args:
            X: Points of shape (n_samples, *point_shape).
            domains: The domain label of each sample, of shape (n_samples,), or one label for all. With None they are
                the target's.

        Returns:
            The aligned points, in the shape of `X`.
        """
        points = self._valid_samples(X, "centre_")
        out = points.copy()
        if domains is None:
            self._refuse_mixture(points, self.centre_)
            return out
        for name, rows in domain_members(domains, len(points)).items():
            if name in self._turns:
                out[rows] = self._turns[name](self._matched(points[rows], *self._moments[name]))
            elif name != self._target:
                out[rows] = self._matched(points[rows], *self._own_mean(points[rows], name))
        return self._on_manifold(out)

    def _matched(self, points: Array, mean: Array, variance: float) -> Array:
        return self._scaled(self._carried(points, mean), variance)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
