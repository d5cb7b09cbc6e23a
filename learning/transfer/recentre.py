"""Removing the shift between domains."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, one_point
from geodesica.learning._base.label_means import means_of_groups
from geodesica.learning._base.sample_sets import WholeSet
from geodesica.learning.inference.design import table_columns
from geodesica.learning.means.running_mean import RunningMean, few_rows
from geodesica.learning.transfer.domains import DomainTransformer, Members, domain_members
from geodesica.manifolds.arrays import positive_integer
from geodesica.metrics.core.logs import safe_exp, sure_log
from geodesica.metrics.names import MetricLike

_COLLINEAR = 1e-7


class Recentre(DomainTransformer):
    """Re-centering for unsupervised domain adaptation: moves each session, subject or site to a common mean.

    Each domain is carried from its own mean to the common point by parallel transport. No class labels are used. A
    domain that `fit` or `partial_fit` has seen keeps its stored mean, so single samples can be transformed. Any other
    is centred on the samples that `transform` is given.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        scale: Whether to give all domains the same variance too.
        centre: The common point. None takes the mean of the fitted domains' means.
        memory: How many of a domain's latest samples `partial_fit` follows, as older ones fade. None keeps all.

    Attributes:
        centre_: The common point, which `partial_fit` does not move.
        variance_: The Fréchet variance within the fitted domains.

    References:
        Yair, Ben-Chen and Talmon (2019). Parallel transport on the cone manifold of SPD matrices for domain adaptation.
        IEEE Transactions on Signal Processing 67(7).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import Recentre
        >>> covariances = [power * np.eye(2) for power in (1, 4, 100, 400)]
        >>> recentre = Recentre("affine-invariant", centre=np.eye(2))
        >>> recentre.fit_transform(covariances, domains=[1, 1, 2, 2])[:, 0, 0].round(6).tolist()
        [0.5, 2.0, 0.5, 2.0]
    """

    __metadata_request__fit = __metadata_request__transform = {"domains": True, "covariates": True}  # noqa: RUF012
    __metadata_request__partial_fit = {"domains": True}  # noqa: RUF012

    def __init__(
        self, metric: MetricLike, scale: bool = False, *, centre: ArrayLike | None = None, memory: int | None = None
    ) -> None:
        self.metric = metric
        self.scale = scale
        self.centre = centre
        self.memory = memory

    @property
    def means_(self) -> dict[Any, Array]:
        """The mean of each domain that has been seen. With covariates, it is that at their overall average."""
        check_fitted(self, "centre_")
        return {name: running.mean for name, running in self._running.items()}

    def fit(self, X: ArrayLike, y: object = None, domains: ArrayLike | None = None, covariates: Any = None) -> Self:
        """Find the mean of each domain.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            domains: The domain label of each sample, of shape (n_samples,), or one label for all. With None the samples
                are one domain, named None.
            covariates: Columns such as age, in the forms that `regression_test` takes, whose linear effects are kept
                even where the domains differ in them. None keeps no such effect.

        Returns:
            The fitted estimator.
        """
        self._fit(self._valid_fit_input(X, None)[0], domains, covariates)
        return self

    def _fit(self, points: Array, domains: ArrayLike | None, covariates: Any) -> Members:
        metric, members, ones = self.metric_, domain_members(domains, len(points)), np.ones(len(points))
        columns = None if covariates is None else _matrix(covariates, len(points))
        projector = None if columns is None else _within_domains(columns, members)
        means, variances = means_of_groups(metric, points, ones, list(members.values()))
        if self.centre is None:
            self.centre_ = means[0] if len(means) == 1 else metric.fit_mean(means).mean
        else:
            self.centre_ = one_point(metric.manifold, self.centre, "centre").copy()
        self._slopes: Array | None = None
        if columns is not None and projector is not None:
            logs = np.empty_like(points)
            for rows, mean in zip(members.values(), means, strict=True):
                logs[rows] = sure_log(metric, self._carried(points[rows], mean), self.centre_)
            self._slopes, self._average = np.tensordot(projector, logs, 1), columns.mean(axis=0)
            for k, rows in enumerate(members.values()):
                means[k], variances[k] = self._adjusted(points[rows], means[k], columns[rows])
        self.variance_ = float(np.average(variances, weights=[len(rows) for rows in members.values()]))
        self._running = {}
        for (name, rows), mean, variance in zip(members.items(), means, variances, strict=True):
            few = rows[few_rows(np.broadcast_to(mean, (len(rows), *mean.shape)))]
            self._running[name] = RunningMean(metric, mean, variance, len(rows), points[few], ones[few])
        return members

    def partial_fit(self, X: ArrayLike, y: object = None, domains: ArrayLike | None = None) -> Self:
        """Update the means of domains online, new ones too. Call it with each trial before `transform`.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            domains: The domain label of each sample, of shape (n_samples,), or one label for all. With None the samples
                are one domain, named None.

        Returns:
            The updated estimator.
        """
        memory = np.inf if self.memory is None else positive_integer(self.memory, "memory", 2)
        if not hasattr(self, "centre_"):
            return self.fit(X, domains=domains)
        if self._slopes is not None:
            raise ValueError("partial_fit cannot follow a fit with covariates. Call fit with all samples.")
        points, weights = self._next_batch(X, None)
        running = dict(self._running)
        for name, rows in domain_members(domains, len(points)).items():
            if name in running and len(rows) < memory:
                running[name] = running[name].faded(memory - len(rows)).added(points[rows], weights[rows])
            else:
                samples = WholeSet(self.metric_, points[rows[-int(min(memory, len(rows))) :]], None)
                running[name] = RunningMean.of(samples, samples.fit_mean(), None)
        self._running = running
        return self

    def transform(self, X: ArrayLike, domains: ArrayLike | None = None, covariates: Any = None) -> Array:
        """Move points from the means of their domains to `centre_`.

        Args:
            X: Points of shape (n_samples, *point_shape).
            domains: The domain label of each sample, of shape (n_samples,), or one label for all. With None the samples
                are one domain, named None.
            covariates: The columns that `fit` was given, for these samples. They are needed only for `scale` and for
                new domains.

        Returns:
            The moved points, in the shape of `X`.
        """
        points = self._valid_samples(X, "centre_")
        return self._moved(points, domain_members(domains, len(points)), covariates)

    def fit_transform(
        self, X: ArrayLike, y: object = None, domains: ArrayLike | None = None, covariates: Any = None
    ) -> Array:
        """Find the mean of each domain, and move the samples to `centre_`.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            domains: The domain label of each sample, of shape (n_samples,), or one label for all. With None the samples
                are one domain, named None.
            covariates: Columns whose linear effects are kept, as in `fit`, or None.

        Returns:
            The moved points, in the shape of `X`.
        """
        points = self._valid_fit_input(X, None)[0]
        return self._moved(points, self._fit(points, domains, covariates), covariates)

    def _moved(self, points: Array, members: Members, covariates: Any) -> Array:
        out, columns = np.empty_like(points), None
        if self._slopes is not None and (self.scale or not members.keys() <= self._running.keys()):
            columns = None if covariates is None else _matrix(covariates, len(points))
            if columns is None or columns.shape[1] != len(self._slopes):
                raise ValueError(
                    f"transform needs the fit's {len(self._slopes)} covariates, to scale or for a new domain."
                )
        for name, rows in members.items():
            own = points[rows]
            if name in self._running:
                mean, variance = self._running[name].mean, self._running[name].variance
            else:
                mean, variance = self._own_mean(own, name)
                if name is None:
                    self._refuse_mixture(own, mean)
                    self._doubt_mixture(variance)
                if columns is not None:
                    mean, variance = self._adjusted(own, mean, columns[rows])
            own = self._carried(own, mean)
            if self.scale and columns is not None:
                effects = self._effects(columns[rows])
                residuals = sure_log(self.metric_, own, self.centre_) - effects
                own = safe_exp(self.metric_, effects + self._factor(variance) * residuals, self.centre_)
            elif self.scale:
                own = self._scaled(own, variance)
            out[rows] = own
        return self._on_manifold(out)

    def _effects(self, columns: Array) -> Array:
        assert self._slopes is not None
        return np.tensordot(columns - self._average, self._slopes, 1)

    def _adjusted(self, points: Array, mean: Array, columns: Array) -> tuple[Array, float]:
        """The mean and variance of a domain without the covariates' effects."""
        bare = self.metric_.unchecked
        effects = bare.parallel_transport(self._effects(columns), self.centre_, mean)
        residuals = sure_log(self.metric_, points, mean) - effects
        shift = residuals.mean(axis=0)
        residuals -= shift
        return safe_exp(self.metric_, shift, mean), float(bare.inner_product(residuals, residuals, mean).mean())


def _matrix(covariates: Any, count: int) -> Array:
    return np.array([column for _, column in table_columns(covariates, "covariates", count)]).reshape(-1, count).T


def _within_domains(columns: Array, members: Members) -> Array:
    """Takes values (N, …) to their slopes on the columns, where each domain has an intercept of its own."""
    columns = columns - columns[0]
    sizes = np.linalg.norm(columns, axis=0)
    sizes[sizes == 0] = 1
    for rows in members.values():
        columns[rows] -= columns[rows].mean(axis=0)
    if np.linalg.matrix_rank(columns / sizes, _COLLINEAR) < len(sizes):
        raise ValueError(
            "A covariate is constant within each domain, or follows from the others, so its effect cannot be told "
            "from theirs. Leave it out."
        )
    return np.linalg.pinv(columns / sizes) / sizes[:, None]
