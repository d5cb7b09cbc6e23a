"""Kernels that are positive definite whatever the curvature."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from geodesica._typing import Array
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning._base.span_chart import SpanChart, sample_chart
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics.names import MetricLike

_KERNELS = ("rbf", "linear", "geodesic")


class Kernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricEstimator):
    """A positive semi-definite kernel with the fitted samples, for an SVM or any step with `kernel="precomputed"`.

    exp(−γ·dist²) is such a kernel for every γ only in flat space. With u and v the log maps of two points at the mean:

    - `"rbf"` is exp(−γ‖u − v‖²), which in flat space is the same.
    - `"linear"` is ⟨u, v⟩.
    - `"geodesic"` is exp(−γ·dist²), without the eigenvectors of the Gram matrix whose eigenvalues are negative. It has
      no seam at the mean's cut locus, so it suits data that go all round a sphere or a torus. It takes N² distances and
      N³ operations.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        kernel: One of those three.
        gamma: γ, per squared unit of distance. None takes 1 over the Fréchet variance, so that units do not matter.

    Attributes:
        mean_: The Fréchet mean.
        gamma_: The γ that is used.

    References:
        Jayasumana, Hartley, Salzmann, Li and Harandi (2015). Kernel methods on Riemannian manifolds with Gaussian RBF
        kernels. IEEE Transactions on Pattern Analysis and Machine Intelligence 37(12).

    Examples:
        >>> import numpy as np
        >>> from sklearn.pipeline import make_pipeline
        >>> from sklearn.svm import SVC
        >>> from geodesica.learning import Kernel
        >>> svm = make_pipeline(Kernel("affine-invariant"), SVC(kernel="precomputed"))
        >>> svm = svm.fit([size * np.eye(2) for size in (1, 2, 8, 16)], ["small", "small", "large", "large"])
        >>> svm.predict([10 * np.eye(2)]).tolist()
        ['large']
    """

    def __init__(
        self, metric: MetricLike, kernel: Literal["rbf", "linear", "geodesic"] = "rbf", *, gamma: float | None = None
    ) -> None:
        self.metric = metric
        self.kernel = kernel
        self.gamma = gamma

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Take the samples as the columns of the kernel.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.

        Returns:
            The fitted estimator.
        """
        self._fit(X)
        return self

    def fit_transform(self, X: ArrayLike, y: object = None) -> Array:
        """Fit, and compute the Gram matrix of the samples.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.

        Returns:
            A symmetric matrix of shape (n_samples, n_samples).
        """
        matrix = self._fit(X)
        return self._from_products(self._coords @ self._coords.T, self._squares) if matrix is None else matrix

    def _fit(self, X: ArrayLike) -> Array | None:
        """The samples' matrix, if it was needed."""
        if self.kernel not in _KERNELS:
            raise ValueError(f"kernel must be one of {', '.join(map(repr, _KERNELS))}, not {self.kernel!r}.")
        gamma = None if self.gamma is None else positive_number(self.gamma, "gamma")
        points = self._valid_fit_input(X, None)[0]
        metric, found = self.metric_, self.metric_.fit_mean(points)
        is_spread = found.variance > (100 * metric.resolution(found.mean)) ** 2 if gamma is None else False
        self.gamma_ = gamma or (1 / float(found.variance) if is_spread else 1.0)
        self.mean_, self._kind, self._n_features_out = found.mean, self.kernel, len(points)
        if self._kind != "geodesic":
            self._chart = sample_chart(metric, self.mean_, points)
            self._coords = self._chart.unchecked.to_coords(points)
            self._squares = np.vecdot(self._coords, self._coords)
            return None
        self._points, matrix = points.copy(), np.exp(-self.gamma_ * metric.unchecked.pairwise_dist(points) ** 2)
        values, vectors = np.linalg.eigh(matrix)
        self._negative = vectors[:, values < -1e-15 * values[-1]]
        roots = self._negative * np.sqrt(-values[: self._negative.shape[1]])
        return matrix + roots @ roots.T

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Compute the kernel between points and the fitted samples.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            A matrix of shape (n_samples, n_fitted).
        """
        points, bare = self._valid_samples(X, "mean_"), self.metric_.unchecked
        if self._kind == "geodesic":
            rows = np.exp(-self.gamma_ * bare.pairwise_dist(points, self._points) ** 2)
            return rows - rows @ self._negative @ self._negative.T
        coords = self._chart.unchecked.to_coords(points)
        is_partial = isinstance(self._chart, SpanChart)  # its coordinates lack the part across the samples' span
        squares = bare.squared_dist(points, self.mean_) if is_partial else np.vecdot(coords, coords)
        return self._from_products(coords @ self._coords.T, squares)

    def _from_products(self, products: Array, squares: Array) -> Array:
        if self._kind == "linear":
            return products
        products -= np.add.outer(squares / 2, self._squares / 2)
        products *= 2 * self.gamma_
        return np.exp(np.minimum(products, 0, out=products), out=products)
