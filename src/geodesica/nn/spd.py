"""The layers of SPDNet (Huang and Van Gool, 2017)."""

from typing import Any

import numpy as np
import torch

from geodesica._arrays import any_true, constant, is_tensor, like, on_host
from geodesica._formulas.eigenframe import Eigenframe
from geodesica._formulas.spectral import asymmetry, eigh
from geodesica.manifolds import InvalidPointError
from geodesica.manifolds.arrays import as_finite, first_false, positive_integer, positive_number

_RELATIVE_THRESHOLD = 1e-4


def require_tensor(layer: torch.nn.Module, given: Any, is_complex: bool = False) -> None:
    if not (is_tensor(given) and (given.is_floating_point() or (is_complex and given.is_complex()))):
        kind = given.dtype if is_tensor(given) else type(given).__name__
        raise ValueError(f"{type(layer).__name__} takes a tensor of floats, not {kind}. Convert it to one.")


class BiMap(torch.nn.Module):
    """The bilinear layer of SPDNet: X ↦ WᵀXW, for a trained W with orthonormal columns.

    Args:
        in_features: The size of the matrices that it takes.
        out_features: The size of those that it gives, at most `in_features`.

    References:
        Huang and Van Gool (2017). A Riemannian network for SPD matrix learning. AAAI.

    Examples:
        >>> import torch
        >>> from geodesica import nn
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import LogEuclidean
        >>> features = nn.TangentSpace(LogEuclidean(SPD(3)))
        >>> network = torch.nn.Sequential(nn.BiMap(5, 3), nn.ReEig(), features)
        >>> network(torch.tensor(SPD(5).random_point(8, random_state=0))).shape
        torch.Size([8, 6])
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.in_features = positive_integer(in_features, "in_features")
        self.out_features = positive_integer(out_features, "out_features")
        if out_features > in_features:
            raise ValueError(f"out_features must be at most in_features, {in_features}, or the results are singular.")
        self.columns = torch.nn.Parameter(torch.nn.init.orthogonal_(torch.empty(in_features, out_features)))

    @property
    def weight(self) -> torch.Tensor:
        """W: the parameter `columns`, made orthonormal in their order."""
        return _orthonormal(self.columns)

    def extra_repr(self) -> str:
        """Describe the layer for `repr`.

        Returns:
            The two sizes.
        """
        return f"{self.in_features}, {self.out_features}"

    def forward(self, matrices: torch.Tensor) -> torch.Tensor:
        """Apply the layer.

        Args:
            matrices: Symmetric matrices of shape (..., in_features, in_features).

        Returns:
            Symmetric matrices of shape (..., out_features, out_features), of the same dtype.
        """
        require_tensor(self, matrices)
        if matrices.shape[-2:] != (self.in_features, self.in_features):
            n = self.in_features
            raise ValueError(f"{self!r} takes the shape (..., {n}, {n}), not {tuple(matrices.shape)}.")
        weight = _orthonormal(self.columns.to(matrices.dtype))
        product = (matrices @ weight).mT @ (0.5 * weight)  # two large products, where W on the left makes many small
        return product + product.mT


def _orthonormal(columns: torch.Tensor) -> torch.Tensor:
    basis, triangle = torch.linalg.qr(columns)
    return basis * triangle.detach().diagonal().sign()  # the signs that QR picks jump


class ReEig(torch.nn.Module):
    """The rectifier of SPDNet, which raises the eigenvalues of symmetric matrices to a floor.

    Args:
        threshold: The floor, in the matrices' units. With None it is 1e-4 of each matrix's mean eigenvalue.

    References:
        Huang and Van Gool (2017). A Riemannian network for SPD matrix learning. AAAI.

    Examples:
        >>> import torch
        >>> from geodesica import nn
        >>> nn.ReEig(threshold=0.5)(torch.diag(torch.tensor([2.0, 0.1]))).diagonal()
        tensor([2.0000, 0.5000])
    """

    def __init__(self, threshold: float | None = None) -> None:
        super().__init__()
        self.threshold = None if threshold is None else positive_number(threshold, "threshold")

    def extra_repr(self) -> str:
        """Describe the layer for `repr`.

        Returns:
            The threshold, if one was given.
        """
        return "" if self.threshold is None else f"threshold={self.threshold}"

    def forward(self, matrices: torch.Tensor) -> torch.Tensor:
        """Apply the layer.

        Args:
            matrices: Symmetric matrices of shape (..., n, n).

        Returns:
            Positive-definite matrices of the same shape and dtype.
        """
        require_tensor(self, matrices)
        if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
            raise ValueError(f"ReEig takes square matrices, not the shape {tuple(matrices.shape)}.")
        unit, values = like(np.eye(matrices.shape[-1]), matrices), constant(matrices)
        # A Cholesky factorisation shows which matrices need their eigenvalues at all.
        low = asymmetry(values - self._floors(values) * unit, 0.0).isinf()
        if not any_true(low):
            return matrices
        self._require_usable(values)
        some = matrices[low].double()
        floors = self._floors(some)
        shortfall = unit - 0.5 * (some + some.mT) / floors
        frame = Eigenframe(*eigh(constant(shortfall)))
        raised = some + floors * frame.function(shortfall, frame.values.clip(0), _rectifier_gain)
        return matrices.masked_scatter(low[..., None, None], raised.to(matrices.dtype))

    def _floors(self, matrices: torch.Tensor) -> Any:
        if self.threshold is not None:
            return self.threshold
        return _RELATIVE_THRESHOLD * matrices.diagonal(0, -2, -1).double().mean(-1)[..., None, None]

    def _require_usable(self, matrices: torch.Tensor) -> None:
        if any_true(~matrices.isfinite()):
            as_finite(on_host(matrices), "matrices", tuple(matrices.shape[-2:]))
        if self.threshold is None and any_true(empty := self._floors(matrices)[..., 0, 0] <= 0):
            cause = "has no positive trace to set the floor by. Leave it out, or give ReEig a threshold."
            raise InvalidPointError("matrices", first_false(on_host(~empty)), cause)


def _rectifier_gain(x: Any, y: Any) -> Any:
    """(x₊ − y₊) / (x − y), in a form that needs no limit where they meet."""
    return (x.clip(0) + y.clip(0)) / (abs(x) + abs(y)).clip(1e-300)
