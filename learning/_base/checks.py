"""Checks of the arguments that several estimators take."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from geodesica._typing import Array
from geodesica.manifolds import Manifold
from geodesica.manifolds.arrays import as_complex, unmasked


def as_samples(X: ArrayLike, name: str) -> Array:
    """An array of the type that was given, because its precision decides what counts as rank deficient."""
    if type(X) is np.ndarray:
        return X
    if issparse(X):
        raise ValueError(f"{name} is a sparse matrix, but points are dense arrays. Pass {name}.toarray().")
    if not hasattr(X, "dtype"):
        as_complex(X, name)  # for its error, if the list is ragged
    return unmasked(X)


def check_fitted(estimator: Any, attribute: str) -> None:
    """scikit-learn's check alone takes longer than a prediction for one sample."""
    if not hasattr(estimator, attribute):
        from sklearn.utils.validation import check_is_fitted  # slow to import, and not all callers here need it

        check_is_fitted(estimator, attribute)


def check_level(level: float, lowest: float = 0) -> float:
    if not isinstance(level, numbers.Real) or not lowest < float(level) < 1:
        raise ValueError(f"level must be between {lowest} and 1, not {level!r}.")
    return float(level)


def check_tolerance(tol: float) -> float:
    """For an iteration that can end exactly, so that 0 makes sense."""
    if not isinstance(tol, numbers.Real) or not float(tol) >= 0:
        raise ValueError(f"tol must be a number that is not negative, not {tol!r}.")
    return float(tol)


def one_point(manifold: Manifold, point: ArrayLike, name: str) -> Array:
    array, shape = manifold.validate(point, name), tuple(manifold.point_shape)
    if array.shape != shape:
        raise ValueError(f"{name} must be one point, of shape {shape}, but has shape {array.shape}.")
    return array


def one_point_each(manifold: Manifold, points: ArrayLike, name: str, count: int, owner: str) -> Array:
    array, shape = manifold.validate(points, name), (count, *manifold.point_shape)
    if array.shape != shape:
        raise ValueError(f"{name} must hold one point for each {owner}, in shape {shape}, but has shape {array.shape}.")
    return array


def with_weight(weights: Array, *columns: Array) -> tuple[Array, ...]:
    """The weights and columns, without the rows of weight 0."""
    return (weights, *columns) if weights.all() else tuple(column[weights > 0] for column in (weights, *columns))
