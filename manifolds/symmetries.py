"""Ready groups of symmetries, for `QuotientMetric`."""

import re
from collections.abc import Callable

import numpy as np

from geodesica._typing import Array

# The rotations in each point group: their Schoenflies symbol, their main axis, and their turn about z in degrees.
_POINT_GROUPS = {
    ("C1", "Z", 0): "triclinic 1 -1 m 11m 1m1 m11",
    ("C2", "Z", 0): "monoclinic 2 2/m 112 112/m mm2 -4",
    ("C2", "Y", 0): "121 12/m1 m2m",
    ("C2", "X", 0): "211 2/m11 2mm",
    ("D2", "Z", 0): "orthorhombic 222 mmm 2/m2/m2/m -42m",
    ("D2", "Z", 45): "-4m2",
    ("C4", "Z", 0): "4 4/m 4mm",
    ("D4", "Z", 0): "tetragonal 422 4/mmm 4/m2/m2/m",
    ("C3", "Z", 0): "3 -3 3m 3m1 31m -6",
    ("D3", "Z", 0): "trigonal 32 321 -3m -3m1 -32/m -32/m1 -62m",
    ("D3", "Z", 30): "312 -31m -312/m -6m2",
    ("C6", "Z", 0): "6 6/m 6mm",
    ("D6", "Z", 0): "hexagonal 622 6/mmm 6/m2/m2/m",
    ("T", "Z", 0): "23 m-3 m3 2/m-3 -43m",
    ("O", "Z", 0): "cubic 432 m-3m m3m 4/m-32/m",
    ("I", "Z", 0): "icosahedral 235 532 m-3-5 m35 -5-3m 2/m-3-5",
}


def axis_symmetries() -> list[Callable[[Array], Array]]:
    """The antipodal symmetry of axial data on a sphere: a direction is the same axis as its opposite.

    Returns:
        The functions x ↦ x and x ↦ −x, for `QuotientMetric`.
    """
    return [np.positive, np.negative]


def semi_oriented_symmetries() -> Array:
    """The symmetries of rotations or poses whose third axis alone has a sign, like a surface's normal.

    Returns:
        The identity and the half turn about z, of shape (2, 3, 3), for `QuotientMetric`.
    """
    return non_oriented_symmetries()[:2]


def non_oriented_symmetries() -> Array:
    """The symmetries of rotations or poses whose axes have no sign, like the eigenvectors of a tensor.

    Returns:
        The identity and the half turns about z, x and y, of shape (4, 3, 3), for `QuotientMetric`.
    """
    return np.array([np.diag(signs) for signs in [(1, 1, 1), (-1, -1, 1), (1, -1, -1), (-1, 1, -1)]], float)


def crystal_symmetries(system: str) -> Array:
    """The rotations of a crystal's point group. The main axis is z, and the axis a is x.

    Diffraction cannot tell a crystal from its inverse, so for EBSD name the Laue class: "m-3m", not "-43m".

    Args:
        system: "triclinic", "monoclinic", "orthorhombic", "tetragonal", "trigonal", "hexagonal", "cubic" or
            "icosahedral"; the Schoenflies symbol of any group of rotations, such as "T", "O", "I", "C6" or "D3"; or the
            Hermann–Mauguin symbol of a point group, such as "m-3m", "6/mmm" or "-31m", whose mirrors and inversions are
            left out.

    Returns:
        Rotation matrices of shape (order, 3, 3), for `QuotientMetric`.

    Examples:
        >>> from geodesica.manifolds import crystal_symmetries
        >>> len(crystal_symmetries("cubic")), len(crystal_symmetries("6/mmm"))
        (24, 12)
    """
    from scipy.spatial.transform import Rotation

    name = re.sub(r"(\d)[\u0304\u0305]", r"-\1", re.sub(r"\s", "", str(system))).replace("\N{MINUS SIGN}", "-").lower()
    symbol, axis, turn = next(
        (group for group, names in _POINT_GROUPS.items() if name in names.split()), (system, "Z", 0)
    )
    try:
        group = Rotation.create_group(symbol, axis=axis)
    except ValueError:
        raise ValueError(
            "system must be a crystal system such as 'cubic' or 'hexagonal', a Hermann–Mauguin symbol such as 'm-3m' "
            f"or '6/mmm', or the Schoenflies symbol of a group of rotations such as 'T' or 'C6', not {system!r}."
        ) from None
    if turn:
        setting = Rotation.from_euler("z", turn, degrees=True)
        group = setting * group * setting.inv()
    return group.as_matrix()
