"""Pennec's bronze standard: the poses that best explain many pairwise registrations."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.registration.graph.agreement import Trust, trusted_pairs
from geodesica.registration.graph.measurements import Measurements
from geodesica.registration.graph.result import MultipleRegistration
from geodesica.registration.graph.search import Search
from geodesica.registration.least_squares import whiteners

TOLERANCE = 1e-10


def register_multiple(
    pairs: ArrayLike, transforms: ArrayLike, covariances: ArrayLike | None = None, robust: bool = True
) -> MultipleRegistration:
    """The poses T that best explain many pairwise registrations. No starting poses are needed.

    Args:
        pairs: (E, 2), which number the poses from 0 and tie them all together.
        transforms: (E, 4, 4), or (E, 3, 3) in the plane. That of the pair (i, j) measures Tᵢ⁻¹Tⱼ.
        covariances: One 6×6 matrix or one for each pair, of the twist ξ in `transform @ exp(ξ)`. In the plane it is
            3×3, of the angle, x and y. By default the pairs share a covariance that their loops reveal.
        robust: Cap each pair's μ², so that failed registrations are found and have no say. Also hold stated
            covariances against the loops, and allow for errors that belong to an image and cancel round them. Without
            it, the pairs are taken to be independent and their covariances right.
    """
    data = given = Measurements.checked(pairs, transforms)
    whitening = None if covariances is None else _whitening(covariances, len(data.pairs), data.freedom.dim)
    distinct = np.arange(len(data.pairs))
    if whitening is None:
        kept, distinct = np.unique(data.originals(), return_inverse=True)
        data = replace(data, pairs=data.pairs[kept], transforms=data.transforms[kept])
    robust = robust and len(data.pairs) >= data.n_nodes
    trust = trusted_pairs(data) if robust else Trust(np.ones(len(data.pairs), bool))
    data = data.centred(trust.used)
    if data.pivot.any():
        trust = trusted_pairs(data) if robust else trust
        whitening = None if whitening is None else whitening @ data.freedom.twists_about(-data.pivot)

    search = Search(data, trust, whitening)
    if robust or whitening is None:
        search.settle(robust)
        search.repair(trust)
    if not search.refine(TOLERANCE):
        from sklearn.exceptions import ConvergenceWarning

        message = "The poses did not converge. Check that pair (i, j) measures Tᵢ⁻¹Tⱼ, and that rotations come first."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    result = MultipleRegistration(given, search, distinct, robust)
    if not result.placed.all():
        warnings.warn(
            f"{np.sum(~result.placed)} of the poses, first pose {np.argmin(result.placed)}, could not be placed: the "
            "pairs that tie them to the rest contradict one another. They are guesses. Register more pairs with them.",
            stacklevel=2,
        )
    return result


def _whitening(covariances: ArrayLike, count: int, dim: int) -> Array:
    matrices = whiteners(covariances, dim, "covariances")
    if matrices.shape[:-2] not in ((), (1,), (count,)):
        raise ValueError(f"covariances must have shape {dim, dim} or {count, dim, dim}, but has {matrices.shape}.")
    return np.broadcast_to(matrices, (count, dim, dim))
