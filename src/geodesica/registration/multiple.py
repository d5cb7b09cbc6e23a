"""Pennec's bronze standard: the poses that best explain many pairwise registrations."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.registration.graph.agreement import Trust, seems_reversed, trusted_pairs
from geodesica.registration.graph.measurements import Measurements
from geodesica.registration.graph.result import MultipleRegistration
from geodesica.registration.graph.search import Search
from geodesica.registration.least_squares import whiteners

TOLERANCE = 1e-10


def register_multiple(
    pairs: ArrayLike, transforms: ArrayLike, covariances: ArrayLike | None = None, robust: bool = True
) -> MultipleRegistration:
    """Pose-graph optimisation in 3D or 2D: the poses that best explain many pairwise registrations.

    No initial poses are needed. The pose Tᵢ maps the coordinates of image or scan i to those of number 0. In medical
    imaging, this is Pennec's bronze standard.

    Args:
        pairs: (E, 2), the edges (i, j). They number the poses from 0, and must connect them all.
        transforms: (E, 4, 4), or (E, 3, 3) in the plane. That of the pair (i, j) measures Tᵢ⁻¹Tⱼ, so it maps
            coordinates of j to those of i: j is the source of the registration, and i its target.
        covariances: (6, 6) or (E, 6, 6), of the twist ξ in `transform @ exp(ξ)`: rotation in radians and then
            translation, as in `Registration.covariance`. In the plane each is 3×3, of the angle, x and y. With None,
            the pairs share one covariance, which is estimated from the loops. Errors that belong to one image cancel
            round every loop, so the result then measures consistency and not accuracy.
        robust: Find and leave out failed registrations and false loop closures, by a truncated quadratic cost. Also
            check the given covariances against the loops, and allow for errors that belong to an image. With False, the
            fit is plain least squares, and takes the pairs to be independent and their covariances right.

    Returns:
        The poses with their marginal covariances, the inliers, and measures of consistency.

    Examples:
        Three steps along x disagree by 0.4 with the loop closure, and each of the four edges takes a quarter of that.

        >>> import numpy as np
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.registration import register_multiple
        >>> steps = SE3().group_exp([[0, 0, 0, x, 0, 0] for x in (1, 1, 1, 3.4)])
        >>> result = register_multiple([(0, 1), (1, 2), (2, 3), (0, 3)], steps, np.eye(6), robust=False)
        >>> result.poses[1:, 0, 3].round(3)
        array([1.1, 2.2, 3.3])

    References:
        Grisetti, Kümmerle, Stachniss and Burgard (2010). A tutorial on graph-based SLAM. IEEE Intelligent
        Transportation Systems Magazine 2(4).
    """
    data = given = Measurements.checked(pairs, transforms)
    whitening = None if covariances is None else _whitening(covariances, len(data.pairs), data.freedom.dim)
    distinct = np.arange(len(data.pairs))
    if whitening is None:
        kept, distinct = np.unique(data.originals(), return_inverse=True)
        data = replace(data, pairs=data.pairs[kept], transforms=data.transforms[kept])
    robust = robust and len(data.pairs) >= data.n_nodes
    if robust and seems_reversed(data):
        warnings.warn(
            "The loops close far better with the pairs reversed, so these poses are probably wrong. The transform of "
            "pair (i, j) must map coordinates of j to those of i. If yours map i to j, swap the columns of pairs.",
            stacklevel=2,
        )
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
