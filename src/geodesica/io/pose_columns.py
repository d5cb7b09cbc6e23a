"""Which columns of a table hold the time, the position and the rotation, going by its header."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.cells import is_number
from geodesica.io.table import Table
from geodesica.manifolds import from_quaternion

# The endings of the columns' names, in the order x y z w or row by row.
_ROTATIONS: dict[str, list[Sequence[str]]] = {
    "quaternions": ["xyzw", "ijkw", "ijkr", "xyzs", "1230"],
    "quaternions, taken to have the scalar first": ["2341"],
    "matrices": [[i + j for i in digits for j in digits] for digits in ("123", "012")],
    "matrices, taken to be column by column": ["147258369"],
}
_TIME = re.compile(r"t|ts|sec(ond)?s?(_.*)?|.*time.*|.*stamp.*")
_ROW_NUMBERS = re.compile(r"|unnamed_\d+")
# Vectors that sensors and meshes record beside a position, or without one.
_OTHER_VECTOR = re.compile(
    r"([nv]|(.*_)?(normal|acc(el.*)?|gyr.*|mag(netic_field|netometer)?|vel(ocity)?|euler|std|sigma|err(or)?))_?[xyz]"
)
_POSITION = re.compile(r"(t|p|p_.*|(.*_)?(pos|position|trans|translation))?_?")
_HEIGHT = re.compile(r".*(?<!h)z|.*_z_.*")
_FRACTION = re.compile(r"-?\d*[.,]\d+([eE].*)?")

Group = tuple[int, ...]


class Columns(NamedTuple):
    time: int | None
    position: Group
    rotation: Group
    """x y z w, or a matrix row by row."""
    last_row: Group = ()
    """That of a 4×4 matrix."""


def find_groups(names: list[str], endings: Sequence[str]) -> list[Group]:
    """Columns whose names differ only in these endings, in their order. If names repeat, they must be adjacent."""
    groups, size, last = [], len(endings), endings[-1]
    anchors = [k for k, name in enumerate(names) if name.endswith(last)]
    counts = Counter(names)
    for anchor in anchors:
        wanted = [names[anchor].removesuffix(last) + ending for ending in endings]
        if all(counts[name] == 1 for name in wanted):
            groups.append(tuple(map(names.index, wanted)))
        elif all(name in counts for name in wanted):
            for first in range(max(anchor - size + 1, 0), anchor + 1):
                if sorted(names[first : first + size]) == sorted(wanted):
                    groups.append(tuple(names.index(name, first) for name in wanted))
    return groups


def find_positions(names: list[str]) -> list[Group]:
    """The groups x y z, but for those of velocities, normals and the like."""
    return [group for group in find_groups(names, "xyz") if not _OTHER_VECTOR.fullmatch(names[group[0]])]


def pose_header(names: list[str]) -> list[int]:
    """The columns that may hold a time, a position and a rotation, if any hold a rotation."""
    rotations = _rotation_groups(names)[0]
    times = [k for k, name in enumerate(names) if _TIME.fullmatch(name)]
    return [*times, *(k for group in find_groups(names, "xyz") + rotations for k in group)] if rotations else []


def find_rotation(table: Table) -> tuple[Group, str]:
    """The columns of the rotation in a table with a header, and how they are read."""
    groups, description = _rotation_groups(table.names)
    if len(groups) > 1 and len(groups[0]) == 4:
        numeric = (group for group in groups if not set(group) & set(table.text_columns))
        unit = [group for group in numeric if has_unit_length(table.numbers(group, gaps=True)).mean() >= 0.5]
        groups = unit or groups
    if len(groups) > 1:
        first, second = (" ".join(table.names[k] for k in sorted(group)) for group in groups[:2])
        raise ValueError(
            f"{table.path} has several rotations in a row: {first}, and {second}. Keep the columns of one."
        )
    return groups[0], description


def has_position(table: Table, rotation: Group) -> bool:
    """Whether a column speaks of z, or there are just three more with fractions, under whatever names."""
    others = [k for k in _unexplained(table.names) if k not in rotation and not _TIME.fullmatch(table.names[k])]
    fractions = [k for k in others if _FRACTION.fullmatch(table.cell(-1, k))]
    return len(others) == len(fractions) == 3 or any(_HEIGHT.fullmatch(table.names[k]) for k in others)


def find_pose_columns(table: Table) -> Columns:
    """Those of a table with a header."""
    names, (rotation, _) = table.names, find_rotation(table)
    time = next((k for k, name in enumerate(names) if _TIME.fullmatch(name)), None)
    triples = [group for group in find_positions(names) if not set(group) & set(rotation)]
    named = [group for group in triples + find_groups(names, "123") if _POSITION.fullmatch(names[group[0]][:-1])]
    others = tuple(k for k in _unexplained(names) if k != time and k not in rotation)
    if named or len(triples) == 1:
        position = (named or triples)[0]
    elif len(others) == 3 and all(names[k] not in {*"xyz"} - {axis} for k, axis in zip(others, "xyz", strict=True)):
        position = others
    else:
        raise ValueError(
            f"{table.path} has a header that names a rotation, but no position. Name its columns x, y and z."
        )
    first = _unexplained(names)[0]
    unnamed_time = time is None and first not in position + rotation and is_number(table.cell(0, first))
    return Columns(first if unnamed_time else time, position, rotation)


def _unexplained(names: list[str]) -> list[int]:
    return [k for k, name in enumerate(names) if not _ROW_NUMBERS.fullmatch(name) and not _OTHER_VECTOR.fullmatch(name)]


def has_unit_length(quaternions: Array) -> Array:
    """Loosely, since files round them."""
    return abs(np.einsum("ni,ni->n", quaternions, quaternions) - 1.01) < 0.2


def as_matrices(rotations: Array) -> Array:
    """Unchecked matrices from rows of nine entries, or from quaternions. Those far from length 1 give NaN."""
    if rotations.shape[1] == 9:
        return rotations.reshape(-1, 3, 3)
    if (usable := has_unit_length(rotations)).all():
        return from_quaternion(rotations)
    matrices = np.full((len(rotations), 3, 3), np.nan)
    matrices[usable] = from_quaternion(rotations[usable])
    return matrices


def _rotation_groups(names: list[str]) -> tuple[list[Group], str]:
    finals = {name[-1:] for name in names}
    for description, spellings in _ROTATIONS.items():
        groups = []
        for endings in (endings for endings in spellings if endings[-1][-1] in finals):
            for group in find_groups(names, endings):
                stem = names[group[0]].removesuffix(endings[0])
                others = (name for k, name in enumerate(names) if k not in group and name.startswith(stem))
                in_series = any(name[len(stem) :].isdecimal() for name in others)  # as V1 to V12
                if not in_series and not (endings[0].isdecimal() and stem[-1:].isdecimal()):  # as m10 to m13
                    groups.append(group)
        if groups:
            return groups, description
    return [], ""
