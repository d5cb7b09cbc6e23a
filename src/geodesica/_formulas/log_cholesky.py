"""Log-Cholesky coordinates about a base."""

from geodesica._arrays import like, namespace
from geodesica._formulas.acceleration import accelerated
from geodesica._formulas.matrices import cholesky, congruence, mirrored, symmetric_part, upper_triangle, whitener
from geodesica._kernels.spd import log_cholesky
from geodesica._kernels.spd.log_cholesky import COORDS, POINT, SQUARED_NORM
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array


@accelerated(log_cholesky.convert)
def convert(items: Array, source: int, target: int, bases: Array) -> Array:
    """Between points, tangent vectors and coordinates: the change in the factor, relative on its diagonal."""
    xp, factors, unit = namespace(bases), cholesky(bases), like(identity(bases.shape[-1]), bases)
    pivots = factors.diagonal(0, -2, -1)
    if source == COORDS:
        change = xp.tril(mirrored(items))
        stretch = change.diagonal(0, -2, -1)
    elif source == POINT:
        own = cholesky(items)
        change, stretch = own - factors, xp.log(own.diagonal(0, -2, -1) / pivots)
    else:
        change = factors @ (xp.tril(congruence(whitener(bases), items)) * (1 - unit / 2))
        stretch = change.diagonal(0, -2, -1) / pivots
    below = xp.tril(change, -1)
    if target == SQUARED_NORM:
        return (below**2).sum((-2, -1)) + (stretch**2).sum(-1)
    if target == COORDS:
        return upper_triangle((below + unit * stretch[..., None]).mT) + 0 * pivots[..., :1]
    if target == POINT:
        moved = below + xp.tril(factors, -1) + unit * (pivots * xp.exp(stretch))[..., None]
        return symmetric_part(moved @ moved.mT)
    return 2 * symmetric_part((below + unit * (pivots * stretch)[..., None]) @ factors.mT)
