"""Pennec's bronze standard: the poses that best explain many pairwise registrations."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from geodesica.registration.graph.agreement import Trust, trusted_pairs
from geodesica.registration.graph.measurements import Measurements, twists_about, whiteners_of
from geodesica.registration.graph.result import MultipleRegistration
from geodesica.registration.graph.search import Search

TOLERANCE = 1e-10


def register_multiple(
    pairs: ArrayLike, transforms: ArrayLike, covariances: ArrayLike | None = None, robust: bool = True
) -> MultipleRegistration:
    """Find the poses T for which each pair (i, j) of `pairs` (E, 2) measures Tᵢ⁻¹Tⱼ as in `transforms` (E, 4, 4).

    `covariances` is one 6×6 matrix or one for each pair, of the twist ξ in `transform @ exp(ξ)`. Without it, the pairs
    share a covariance that their loops reveal. `robust` caps each pair's μ², so that failed registrations are found
    and have no say. No starting poses are needed.
    """
    data = given = Measurements.checked(pairs, transforms)
    whiteners = None if covariances is None else whiteners_of(covariances, len(data.pairs))
    distinct = np.arange(len(data.pairs))
    if whiteners is None:
        kept, distinct = np.unique(data.originals(), return_inverse=True)
        data = replace(data, pairs=data.pairs[kept], transforms=data.transforms[kept])
    robust = robust and len(data.pairs) >= data.n_nodes
    trust = trusted_pairs(data) if robust else Trust(np.ones(len(data.pairs), bool))
    data = data.centred(trust.used)
    if data.pivot.any():
        trust = trusted_pairs(data) if robust else trust
        whiteners = None if whiteners is None else whiteners @ twists_about(-data.pivot)

    search = Search(data, trust, whiteners)
    if robust or whiteners is None:
        search.settle(robust)
        search.repair(trust)
    if not search.refine(TOLERANCE):
        from sklearn.exceptions import ConvergenceWarning

        message = "The poses did not converge. Check that pair (i, j) measures Tᵢ⁻¹Tⱼ, and that rotations come first."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    result = MultipleRegistration(given, search, distinct)
    if not result.placed.all():
        warnings.warn(
            f"{np.sum(~result.placed)} of the poses, first pose {np.argmin(result.placed)}, could not be placed: the "
            "pairs that tie them to the rest contradict one another. They are guesses. Register more pairs with them.",
            stacklevel=2,
        )
    return result
