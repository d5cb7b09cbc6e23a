"""Layers for any metric."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from geodesica._arrays import on_host
from geodesica._formulas.special import root
from geodesica.manifolds import (
    HPD,
    SPD,
    Correlation,
    EuclideanSpace,
    HomogeneousSpace,
    LieGroup,
    Manifold,
    Product,
    Simplex,
    Sphere,
    Torus,
)
from geodesica.manifolds.tensors import TensorCall
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.tensors.calls import TensorChart, call_named
from geodesica.metrics.core.tensors.mean import tensor_mean
from geodesica.nn.spd import require_tensor


def _origin(manifold: Manifold) -> Any:
    if isinstance(manifold, Product):
        return manifold.join(*map(_origin, manifold.factors))
    if isinstance(manifold, SPD | HPD | Correlation):
        return np.eye(manifold.n)
    if isinstance(manifold, Sphere):
        return np.eye(1, manifold.dim + 1)[0]
    if isinstance(manifold, Simplex):
        return np.full(manifold.point_shape, 1 / (manifold.dim + 1))
    if isinstance(manifold, EuclideanSpace | Torus):
        return np.zeros(manifold.dim)
    if isinstance(manifold, LieGroup):
        return manifold.identity
    return manifold.origin if isinstance(manifold, HomogeneousSpace) else manifold.random_point(1, 0)[0]


class _Layer(torch.nn.Module):
    def __init__(self, metric: RiemannianMetric) -> None:
        super().__init__()
        if not isinstance(metric, RiemannianMetric):
            raise ValueError(f"{type(self).__name__} needs a metric, such as AffineInvariant(SPD(3)), not {metric!r}.")
        self.metric = metric

    def extra_repr(self) -> str:
        """Describe the layer for `repr`.

        Returns:
            The `repr` of the metric.
        """
        return repr(self.metric)


class Point(_Layer):
    """A manifold-valued parameter that any PyTorch optimiser can train. Calling the module gives the point.

    The parameter `coords` holds normal coordinates at `start`, so a learning rate is a distance under the metric.

    Args:
        metric: The geometry.
        start: One point or a stack, of shape (..., *point_shape). A tensor sets the dtype and the device, and an array
            gives float64.

    Examples:
        >>> import torch
        >>> from geodesica import nn
        >>> from geodesica.manifolds import Sphere
        >>> from geodesica.metrics import Round
        >>> direction = nn.Point(Round(Sphere(2)), [1, 0, 0])
        >>> direction()[2].backward()
        >>> torch.optim.SGD(direction.parameters(), lr=0.5).step()  # half a radian down from the equator
        >>> round(direction()[2].asin().item(), 6)
        -0.5
    """

    base: torch.Tensor

    def __init__(self, metric: RiemannianMetric, start: ArrayLike) -> None:
        super().__init__(metric)
        base = torch.tensor(metric.manifold.validate(on_host(start), "start"))
        if isinstance(start, torch.Tensor) and start.real.is_floating_point():
            base = base.to(start.device, start.dtype.to_complex() if base.is_complex() else start.dtype)
        self.register_buffer("base", base)
        leading = base.shape[: base.ndim - len(metric.manifold.point_shape)]
        self.coords = torch.nn.Parameter(self.base.real.new_zeros(*leading, metric.manifold.dim))

    def forward(self) -> torch.Tensor:
        """Compute the point from its coordinates.

        Returns:
            A tensor of the shape of `start`, which lies on the manifold.
        """
        return TensorChart(self.metric, self.base).from_coords(self.coords)

    @torch.no_grad()
    def recentre(self) -> None:
        """Take the coordinates at the present point from now on, and then make a new optimiser.

        That speeds up training once the point has gone far, as towards the antipode on a sphere.
        """
        self.base.copy_(self())
        self.coords.zero_()


class TangentSpace(_Layer):
    """A layer that maps points to tangent-space coordinates, for ordinary layers to take.

    Args:
        metric: The geometry.
        base_point: A fixed point, or a `Point` to train. With None it is the identity, the origin, or a sphere's first
            axis. Under `AffineInvariant` and `LogEuclidean`, the layer is then the matrix logarithm known as LogEig.
    """

    def __init__(self, metric: RiemannianMetric, base_point: "ArrayLike | Point | None" = None) -> None:
        super().__init__(metric)
        self.base_point = base_point if isinstance(base_point, Point) else None
        if getattr(base_point, "requires_grad", False):
            raise ValueError("base_point would not be trained. Pass a Point to train it, or detach it.")
        if self.base_point is None:
            self._chart = metric.chart(_origin(metric.manifold) if base_point is None else on_host(base_point))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        """Apply the layer.

        Args:
            points: A tensor of shape (..., *point_shape).

        Returns:
            Normal coordinates of shape (..., dim).
        """
        require_tensor(self, points, self.metric.manifold.is_complex)
        if self.base_point is None:
            return call_named(self._chart, "to_coords", points=points)
        return TensorChart(self.metric, self.base_point()).to_coords(points).to(points.real.dtype)


class BatchNorm(_Layer):
    """Riemannian batch normalisation: carry a batch from its Fréchet mean to a trained point, `bias()`.

    The points move by parallel transport. The mean is exact, and gradients flow through it. In evaluation, a running
    mean takes its place.

    Args:
        metric: The geometry.
        momentum: How far each batch moves the running mean towards its own, from 0 to 1. The first batch sets it.
        scale: Whether to set the RMS distance from the mean too, to a trained value that starts at 1.

    References:
        Brooks, Schwander, Barbaresco, Schneider and Cord (2019). Riemannian batch normalization for SPD neural
        networks. NeurIPS.

    Examples:
        >>> import torch
        >>> from geodesica import nn
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import AffineInvariant
        >>> metric = AffineInvariant(SPD(3))
        >>> batch = nn.BatchNorm(metric)(100 * torch.tensor(SPD(3).random_point(8, random_state=0)))
        >>> bool(metric.dist(metric.mean(batch), torch.eye(3)) < 1e-6)
        True
    """

    running_mean: torch.Tensor
    running_variance: torch.Tensor
    batches: torch.Tensor

    def __init__(self, metric: RiemannianMetric, momentum: float = 0.1, scale: bool = False) -> None:
        super().__init__(metric)
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must lie between 0 and 1, not {momentum!r}.")
        origin = torch.tensor(np.array(_origin(metric.manifold)), dtype=torch.float64)
        self.momentum, self.bias = momentum, Point(metric, origin.to(torch.get_default_dtype()))
        self.log_spread = torch.nn.Parameter(torch.zeros(())) if scale else None
        # In float32, an ill-conditioned mean would turn singular, and the variance of covariances in T² zero.
        self.register_buffer("running_mean", origin + 0j if metric.manifold.is_complex else origin)
        self.register_buffer("running_variance", origin.new_ones(()))
        self.register_buffer("batches", torch.tensor(0))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        """Apply the layer.

        Args:
            points: A tensor of shape (..., *point_shape). All leading axes form the batch, which in training needs at
                least two points.

        Returns:
            The moved points, of the same shape and dtype.
        """
        require_tensor(self, points, self.metric.manifold.is_complex)
        metric, shape = self.metric, tuple(self.metric.manifold.point_shape)
        dtype, points = points.dtype, TensorCall(metric.manifold, {"points": points}).tensors()["points"]
        mean, variance = self.running_mean, self.running_variance
        if self.training:
            if points.ndim <= len(shape) or points.shape[-len(shape) :] != shape or points.numel() < 2 * mean.numel():
                raise ValueError(
                    f"In training, BatchNorm needs two or more points of shape {shape}, not the shape "
                    f"{tuple(points.shape)}. Drop a last batch of one, or call eval()."
                )
            mean = tensor_mean(metric, points.reshape(-1, *shape), None)
            if self.log_spread is not None:
                variance = call_named(metric, "squared_dist", a=points, b=mean).mean()
            self._follow(mean, variance)
        moved = points
        if self.log_spread is not None:
            factor = self.log_spread.exp() / root(variance + (variance == 0))
            moved = call_named(metric, "geodesic", a=mean, b=points, t=factor)
        moved = call_named(metric, "translate", points=moved, base_point=mean, end_point=self.bias())
        return moved.to(dtype.to_complex() if moved.is_complex() else dtype)

    @torch.no_grad()
    def _follow(self, mean: torch.Tensor, variance: torch.Tensor) -> None:
        if self.batches:
            mean = call_named(self.metric, "geodesic", a=self.running_mean, b=mean, t=self.momentum)
            variance = torch.lerp(self.running_variance.to(variance), variance, self.momentum)
        self.running_mean.copy_(mean)
        self.running_variance.copy_(variance)
        self.batches += 1
