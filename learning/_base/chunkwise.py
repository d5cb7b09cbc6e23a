"""Methods that treat each sample alone, applied to arrays that come in chunks."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from geodesica._chunks import by_rows, is_chunked, map_rows
from geodesica._typing import Array
from geodesica.learning._base.chunked_set import in_whole_array
from geodesica.manifolds import InvalidPointError
from geodesica.manifolds.arrays import unmasked


def chunkwise(method: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Array]:
    """Let a method take a Dask array, and return a lazy one, or stream through a memory map or a Zarr array."""

    @wraps(method)
    def dispatch(self: Any, X: Any) -> Array:
        if not is_chunked(X):
            return method(self, X)
        try:
            sample = method(self, np.empty((0, *X.shape[1:])))
        except ValueError:
            if X.size > 2**20:
                raise
            return method(self, np.asarray(X))  # one point, not a stack
        snapshot = copy.copy(self)  # so that a later fit does not change the result
        vars(snapshot).pop("labels_", None)
        return map_rows(partial(_on_piece, snapshot, method.__name__), by_rows(X), sample)

    return dispatch


def _on_piece(estimator: Any, method: str, offset: int, piece: Array) -> Array:
    """The method goes by its name, under which it can be pickled."""
    try:
        return getattr(estimator, method)(unmasked(piece))
    except InvalidPointError as error:
        raise in_whole_array(error, offset) from None
