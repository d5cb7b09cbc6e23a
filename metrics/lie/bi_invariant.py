"""The bi-invariant metric on rotations."""

from geodesica.manifolds import SO3
from geodesica.metrics.lie.left_invariant import LeftInvariant


class BiInvariant(LeftInvariant):
    """The distance is the angle of the rotation between two frames, whichever side they are turned from."""

    def __init__(self, group: SO3) -> None:
        hint = "SO3() (rigid transforms have no bi-invariant metric: use LeftInvariant)"
        self.require(group, SO3, hint)
        super().__init__(group)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.manifold!r})"
