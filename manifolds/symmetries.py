"""Ready groups of symmetries, for `QuotientMetric`."""

from collections.abc import Callable

import numpy as np

from geodesica._typing import Array

_CRYSTALS = {
    "triclinic": "C1",
    "monoclinic": "C2",
    "orthorhombic": "D2",
    "tetragonal": "D4",
    "trigonal": "D3",
    "hexagonal": "D6",
    "cubic": "O",
    "icosahedral": "I",
}


def axis_symmetries() -> list[Callable[[Array], Array]]:
    """On a sphere: a direction is the same axis as its opposite."""
    return [np.positive, np.negative]


def semi_oriented_symmetries() -> Array:
    """On rotations or poses: the third axis has a sign, like a surface's normal, and the other two have none."""
    return non_oriented_symmetries()[:2]


def non_oriented_symmetries() -> Array:
    """On rotations or poses: no axis has a sign, as with the eigenvectors of a tensor."""
    return np.array([np.diag(signs) for signs in [(1, 1, 1), (-1, -1, 1), (1, -1, -1), (-1, 1, -1)]], float)


def crystal_symmetries(system: str) -> Array:
    """The rotations (order, 3, 3) that leave a lattice unchanged. The main axis is z, and any second one is x.

    `system` is "triclinic", "monoclinic", "orthorhombic", "tetragonal", "trigonal", "hexagonal", "cubic" or
    "icosahedral", or the Schoenflies symbol of any group of rotations: "T", "O", "I", "C6", "D3" and so on.
    """
    from scipy.spatial.transform import Rotation

    try:
        return Rotation.create_group(_CRYSTALS.get(str(system).lower(), system)).as_matrix()
    except ValueError:
        names = ", ".join(_CRYSTALS)
        raise ValueError(f"system must be one of {names}, or a symbol such as 'T' or 'C6', not {system!r}.") from None
