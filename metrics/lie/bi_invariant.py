"""The bi-invariant metric on rotations."""

from geodesica.manifolds import SO, SO3
from geodesica.metrics.lie.left_invariant import LeftInvariant


class BiInvariant(LeftInvariant):
    """The bi-invariant metric on rotations: the distance is the angle of the relative rotation, in radians.

    It does not change when both rotations are turned from either side. In more than three dimensions, dist² is the sum
    of the squared angles of the planes of rotation. The mean is the geodesic L2 mean of rotation averaging.

    Args:
        group: `SO3()` or `SO(n)`.

    References:
        Moakher (2002). Means and averaging in the group of rotations. SIAM Journal on Matrix Analysis and Applications
        24(1).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SO3, from_rotvec
        >>> from geodesica.metrics import BiInvariant
        >>> metric = BiInvariant(SO3())
        >>> mean = metric.mean(from_rotvec([[0, 0, 0.2], [0, 0, 0.6]]))
        >>> round(float(metric.dist(mean, np.eye(3))), 6)
        0.4
    """

    def __init__(self, group: SO3 | SO) -> None:
        hint = "SO3() or SO(n) (rigid transforms have no bi-invariant metric: use LeftInvariant)"
        self.require(group, SO3 | SO, hint)
        super().__init__(group)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.manifold!r})"
