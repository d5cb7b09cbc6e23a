"""Which columns of a table hold the time, the position and the quaternion, going by its header."""

import re
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array

_TIME = re.compile(r"t|ts|sec\w*|.*time.*|.*stamp.*")
_POSITION = re.compile(r"(t|p|p_.*|(.*[\s_.])?(pos|position|trans|translation))?[\s_.]*")
_UNIT = re.compile(r"[\s_](m|mm|cm|km)$")
_SPELLINGS = ("ijkw", "ijkr", "xyzw", "xyzs")  # the vector part, then the scalar


class Columns(NamedTuple):
    time: int | None
    position: tuple[int, ...]
    quaternion: tuple[int, ...]  # x, y, z, w


def _groups(names: list[str], letters: str) -> list[tuple[int, ...]]:
    """Runs of adjacent columns whose names differ only in ending with each of `letters`, in the order of those."""
    groups = []
    for first in range(len(names) - len(letters) + 1):
        run, stem = names[first : first + len(letters)], names[first][:-1]
        if sorted(run) == sorted(stem + letter for letter in letters):
            groups.append(tuple(first + run.index(stem + letter) for letter in letters))
    return groups


def find_columns(header: list[str], values: Array) -> Columns | None:
    """None unless the header settles it. Words beside the names, as in "columns: t x y z …", are ignored."""
    width = values.shape[1]
    surplus = len(header) - width
    first = next((k for k in range(surplus, -1, -1) if _TIME.fullmatch(header[k])), surplus)
    names = [_UNIT.sub("", name) for name in header[first : first + width]]
    candidates = [group for letters in _SPELLINGS for group in _groups(names, letters)]
    if len(candidates) > 1:
        candidates = [group for group in candidates if np.median(abs(np.hypot.reduce(values[:, group], 1) - 1)) < 0.1]
    if len(candidates) != 1:
        return None
    quaternion = candidates[0]
    time = next((k for k, name in enumerate(names) if _TIME.fullmatch(name)), None)
    triples = [group for group in _groups(names, "xyz") if not set(group) & set(quaternion)]
    named = [group for group in triples if _POSITION.fullmatch(names[group[0]][:-1])]
    others = tuple(k for k in range(width) if k != time and k not in quaternion)
    if named or len(triples) == 1:
        position = (named or triples)[0]
    elif len(others) == 3:
        position = others
    else:
        return None
    unnamed_time = time is None and 0 not in position + quaternion and not np.isnan(values[:, 0]).all()
    return Columns(0 if unnamed_time else time, position, quaternion)


def hints_at_quaternion(header: list[str]) -> bool:
    """Whether a header that `find_columns` cannot settle still speaks of a quaternion, so that no order is assumed."""
    return any(re.fullmatch(r"(q|quat\w*)[_.]?\d|(q|.*[\s_.])?w", name) for name in header)
