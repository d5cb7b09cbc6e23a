import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from geodesica.manifolds import crystal_symmetries

X, Y, Z, DIAGONAL = [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]
# What each place of a symbol refers to, with a along x. In hexagonal axes [1 -1 0] is equivalent to y.
ORTHORHOMBIC, TETRAGONAL, HEXAGONAL, CUBIC = [X, Y, Z], [Z, X, DIAGONAL], [Z, X, Y], [Z, [1, 1, 1], DIAGONAL]
SYMBOLS = [
    (ORTHORHOMBIC, "1; -1; 1 2 1; 1 2/m 1; 1 1 2/m; 2 1 1; 1 m 1; 2 2 2; m m 2; m 2 m; 2 m m; m m m"),
    (TETRAGONAL, "2; m; 2/m; 4; -4; 4/m; 4 2 2; 4 m m; -4 2 m; -4 m 2; 4/m m m; 4/m 2/m 2/m"),
    (HEXAGONAL, "3; -3; 3 2; 3 2 1; 3 1 2; 3 m; 3 1 m; -3 m; -3 m 1; -3 1 m; 6; -6; 6/m; 6 2 2; 6 m m; -6 m 2; -6 2 m"),
    (HEXAGONAL, "6/m m m"),
    (CUBIC, "2 3; m -3; 4 3 2; -4 3 m; m -3 m; 4/m -3 2/m"),
]


def generated_by(symbol, axes):
    """The whole point group, from what its symbol says of each axis."""
    generators = []
    for part, axis in zip(symbol.split(), axes, strict=False):
        for element in part.replace("m", "-2").split("/"):
            turn = Rotation.from_rotvec(2 * np.pi / abs(int(element)) * np.divide(axis, np.linalg.norm(axis)))
            generators.append(np.sign(int(element)) * turn.as_matrix())
    group = [np.eye(3)]
    for known in group:
        for product in np.array(generators) @ known:
            if abs(group - product).max(axis=(1, 2)).min() > 1e-6:
                group.append(product)
    return np.array(group)


@pytest.mark.parametrize(("axes", "symbols"), SYMBOLS)
def test_a_hermann_mauguin_symbol_gives_the_rotations_of_its_point_group(axes, symbols):
    for symbol in symbols.split("; "):
        group, ours = generated_by(symbol, axes), crystal_symmetries(symbol.replace(" ", ""))
        proper = group[np.linalg.det(group) > 0]
        assert len(ours) == len(proper), symbol
        assert abs(ours[:, None] - proper).max(axis=(2, 3)).min(axis=0).max() < 1e-12, symbol


def test_other_spellings():
    for name in "m3m", "m 3\u0304 m", "m\N{MINUS SIGN}3m", "Cubic", "O", 432:
        assert np.array_equal(crystal_symmetries(name), crystal_symmetries("m-3m"))
    with pytest.raises(ValueError, match="Hermann–Mauguin"):
        crystal_symmetries("7/m")
