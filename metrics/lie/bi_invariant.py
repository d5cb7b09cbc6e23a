"""The bi-invariant metric on rotations."""

from geodesica.manifolds import SO, SO3
from geodesica.metrics.lie.left_invariant import LeftInvariant


class BiInvariant(LeftInvariant):
    """The distance is the angle of the rotation between two frames, whichever side they are turned from.

    In more than three dimensions, dist² is the sum of the squared angles of its planes.
    """

    def __init__(self, group: SO3 | SO) -> None:
        hint = "SO3() or SO(n) (rigid transforms have no bi-invariant metric: use LeftInvariant)"
        self.require(group, SO3 | SO, hint)
        super().__init__(group)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.manifold!r})"
