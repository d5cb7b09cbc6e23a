"""The equation of Stejskal and Tanner, ln S = ln S0 − trace(B·D), solved for many voxels at once.

Voxels run along the last axis of every array here, so that all sums over volumes are matrix products.
"""

from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.normal_equations import invert_packed
from geodesica._kernels.linalg.packing import pack
from geodesica._typing import Array

UNKNOWNS = 7
_ROW, _COLUMN = np.tril_indices(UNKNOWNS)
_PACKED = np.zeros((UNKNOWNS, UNKNOWNS), int)
_PACKED[_ROW, _COLUMN] = _PACKED[_COLUMN, _ROW] = range(len(_ROW))
_LEAST_WEIGHT = 1e-8  # keeps the equations well conditioned where a signal has all but vanished
_REWEIGHTINGS = 7
_LEAST_PIVOT = 1e-3  # the share of the scan's information on an unknown that a subset of its volumes must keep


class Solution(NamedTuple):
    coefficients: Array
    """(7, voxels), in the model's basis."""
    inverse: Array
    """The packed inverse of the weighted normal matrix. Times `variance`, the covariance of the coefficients."""
    precisions: Array
    """The weight of each logarithm, whether it was used or not."""
    residuals: Array
    """Of the logarithms."""
    variance: Array
    spare: Array
    """The degrees of freedom. Negative where the measurements in use do not determine a tensor."""


class SignalModel:
    """The design of a scan, in an orthonormal basis. Its tensors are in units of 1 / `largest_b`."""

    def __init__(self, b_matrices: Array) -> None:
        bvals = np.linalg.trace(b_matrices)
        self.largest_b = float(bvals.max())
        self.same_shell = abs(bvals[:, None] - bvals) <= 0.05 * self.largest_b
        weighting = pack(b_matrices) / (self.largest_b or 1)
        _check_design(weighting)
        self.basis, triangle = np.linalg.qr(np.column_stack([-weighting, np.ones(len(weighting))]))
        self.to_parameters = np.linalg.inv(triangle)
        """From coefficients to the packed tensor and ln S0."""
        self._products = self.basis[:, _ROW] * self.basis[:, _COLUMN]

    def solve(self, logs: Array, used: Array) -> Solution:
        """Least squares on the `used` logarithms, weighted by the squared signals that an unweighted fit predicts."""
        start = self.basis.T @ logs
        spare = np.count_nonzero(used, axis=0) - UNKNOWNS
        partial = np.flatnonzero(spare < len(logs) - UNKNOWNS)
        if len(partial):
            some = used[:, partial].astype(float)
            inverse, pivots = self._invert(some)
            spare[partial[~(pivots > _LEAST_PIVOT)]] = -1
            inverse[:, spare[partial] < 0] = 0
            start[:, partial] = times(inverse, self.basis.T @ (some * logs[:, partial]))
        predicted = self.basis @ start
        residuals = logs - predicted
        precisions = squared_signals(predicted)
        weights = precisions * (used | (spare < 0)) if len(partial) else precisions
        inverse, _ = self._invert(weights)
        step = times(inverse, self.basis.T @ (weights * residuals))
        residuals -= self.basis @ step
        variance = np.einsum("nv,nv,nv->v", weights, residuals, residuals) / np.maximum(spare, 1)
        return Solution(start + step, inverse, precisions, residuals, variance, spare)

    def least_absolute(self, logs: Array, used: Array) -> Array:
        """The logarithms that a fit of least absolute deviations predicts, roughly. Outliers cannot pull it far."""
        present = weights = used + _LEAST_WEIGHT
        for _ in range(_REWEIGHTINGS):
            predicted = self.basis @ times(self._invert(weights)[0], self.basis.T @ (weights * logs))
            weights = present / (abs(logs - predicted) + 1e-4)
        return predicted

    def leverages(self, solution: Solution) -> Array:
        """The variance of each fitted value, as a share of its measurement's."""
        return solution.precisions * ((self._products * (2 - (_ROW == _COLUMN))) @ solution.inverse)

    def _invert(self, weights: Array) -> tuple[Array, Array]:
        normal = self._products.T @ weights
        return normal, invert_packed(normal, UNKNOWNS)


def squared_signals(logs: Array) -> Array:
    """Relative to each voxel's largest. The variance of a logarithm is inversely proportional to this."""
    squares = logs - logs.max(axis=0)
    squares *= 2
    return np.maximum(np.exp(squares, out=squares), _LEAST_WEIGHT, out=squares)


def times(packed: Array, vectors: Array) -> Array:
    """Each voxel's symmetric matrix times its vector."""
    return np.array([np.einsum("kv,kv->v", packed[row], vectors) for row in _PACKED])


def _check_design(weighting: Array) -> None:
    left, sizes, _ = np.linalg.svd(weighting, full_matrices=False)
    # Repeats of one direction differ a little after motion correction, but tell nothing new.
    if (rank := np.count_nonzero(sizes > 0.01 * sizes[0])) < 6:
        raise ValueError(
            f"A tensor needs six independent gradient directions, not all in one plane or on one cone, but the scan "
            f"has {rank}. Check its b-values and directions."
        )
    # This is one over the standard error of ln S0. One unweighted volume gives 1.
    if np.linalg.norm(1 - left @ left.sum(axis=0)) < 0.3:
        raise ValueError(
            "The scan has no unweighted volume and no second b-value, so S0 cannot be told from diffusion. "
            "Include a volume with b = 0."
        )
