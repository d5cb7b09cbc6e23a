"""From a file to valid points on the manifold that they turn out to lie on."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io.arrays import is_array_file, list_arrays, read_matrices
from geodesica.io.orientations import parse_orientations
from geodesica.io.suffixes import Formats
from geodesica.io.text import read_lines
from geodesica.io.trajectories import parse_poses, pose_table
from geodesica.manifolds import SE3, SO3, SPD, Correlation, InvalidPointError, Manifold
from geodesica.manifolds.rank_deficiency import is_covariance

_FORMATS = Formats("Samples", (".npy", ".npz", ".g2o"), "text tables of poses (TUM, KITTI, EuRoC) or orientations")
_OTHERS = " For points of another space, name it with --manifold."


class Dataset(NamedTuple):
    """The valid samples that `read_dataset` found in a file, and the manifold that they lie on.

    Attributes:
        points: (N, n, n): SPD matrices, rotations or poses.
        manifold: `SPD(n)`, `SO3()` or `SE3()`.
        source: The file's format, or the name of the array.
        indices: (N,), the number of each point among the file's samples, from 0.
        lines: (N,), the line of each point in a text file, from 1. None for other files.
        skipped: How many samples were left out as invalid.
    """

    points: Array
    manifold: Manifold
    source: str
    indices: Array
    lines: Array | None
    skipped: int


def read_dataset(
    path: FilePath,
    *,
    key: str | None = None,
    skip_invalid: bool = False,
    repair: Callable[[Array], Array] | None = None,
) -> Dataset:
    """Read SPD (covariance) matrices, rotations or poses, and recognise which they are.

    Args:
        path: A .npy or .npz file with an array (N, n, n) or (N, 3, 4), or a text table of poses or orientations.
        key: The name of the array in a .npz file. None takes the only one that holds points.
        skip_invalid: Whether to leave out and count invalid samples, where otherwise the first is an error. Tables of
            orientations have gaps as a rule, so their rows that hold no rotation are always skipped.
        repair: A function such as `shrink`, which is applied to covariances before they are checked. None applies none.

    Returns:
        The points, their manifold, and their places in the file.

    Examples:
        >>> import numpy as np
        >>> from geodesica.io import read_dataset
        >>> np.save("covariances.npy", [np.diag([1.0, 2]), np.diag([3.0, -1]), np.diag([2.0, 2])])
        >>> data = read_dataset("covariances.npy", skip_invalid=True)
        >>> data.points.shape, data.indices.tolist()
        ((2, 2, 2), [0, 2])
    """
    path, lines = Path(path), None
    if is_array_file(path):
        points, manifold, source = _choose_array(path, key)
    elif key is not None:
        raise ValueError(f"{path} is no .npz file, so it has no array {key!r}. Leave out the key.")
    else:
        try:
            points, manifold, source, lines = _read_text(path, skip_invalid)
        except ValueError as error:
            is_other = "no known layout" in str(error)
            raise _FORMATS.explain(path, ValueError(f"{error}{_OTHERS}") if is_other else error) from None
        skip_invalid |= isinstance(manifold, SO3)
    return valid_dataset(path, points, manifold, source, lines, skip_invalid, repair)


def valid_dataset(
    path: Path,
    points: Array,
    manifold: Manifold,
    source: str,
    lines: Array | None,
    skip_invalid: bool,
    repair: Callable[[Array], Array] | None = None,
) -> Dataset:
    """Check the samples that were read from a file."""
    count, indices = len(points), np.arange(len(points))
    try:
        if repair is not None:
            if not isinstance(manifold, SPD | Correlation):
                raise ValueError(f"{path} holds points of {manifold!r}, and only covariances can be rank deficient.")
            if skip_invalid:
                indices = np.flatnonzero(is_covariance(points))
            points = repair(points[indices]) if len(indices) else points[indices]
            manifold = manifold if points.shape[1:] == manifold.point_shape else SPD(points.shape[-1])
        if skip_invalid:
            valid = manifold.belongs(points)
            points, indices = points[valid], indices[valid]
        points = manifold.validate(points)
    except InvalidPointError as error:
        sample, item = indices[error.index[0]], "pose" if isinstance(manifold, SE3) else "point"
        place = f"{path}: sample {sample}" if lines is None else f"{path}, line {lines[sample]}: the {item}"
        raise InvalidPointError(place, (), error.cause) from None
    if not len(points):
        raise ValueError(f"{path}: none of its {count} samples is valid. Read it without skipping to see why.")
    return Dataset(points, manifold, source, indices, None if lines is None else lines[indices], count - len(points))


def _read_text(path: Path, keep_invalid: bool) -> tuple[Array, Manifold, str, Array]:
    table = pose_table(read_lines(path), path)
    if (rotations := parse_orientations(table)) is not None:
        return rotations[0], SO3(), rotations[1], table.rows.numbers
    trajectory, source = parse_poses(table, keep_invalid=keep_invalid)
    return trajectory.poses, SE3(), source, table.rows.numbers


def _choose_array(path: Path, key: str | None) -> tuple[Array, Manifold, str]:
    entries = list_arrays(path)
    contents = ", ".join(f"{name} {entry}".strip() for name, entry in entries.items()) or "nothing"
    if key is not None and key not in entries:
        raise ValueError(f"{path} has no array named {key!r}. It holds {contents}.")
    names = [name for name, entry in entries.items() if entry.holds_matrices and key in (None, name)]
    if not names:
        hint = ""
        if any(len(entry.shape) == 3 and entry.shape[0] == entry.shape[1] for entry in entries.values()):
            hint = " If the samples lie along the last axis, move it first with numpy.moveaxis(array, -1, 0)."
        elif any(entry.shape[1:] in ((3,), (4,)) and entry.shape[0] > 4 for entry in entries.values()):
            hint = " Convert quaternions and rotation vectors with geodesica.manifolds.from_quaternion or from_rotvec."
        raise ValueError(
            f"{path} holds {contents}, but points are real numbers of shape (N, n, n) or (N, 3, 4).{hint}{_OTHERS}"
        )
    found = {}
    for name in names:
        stack = read_matrices(path, name, entries[name])
        if (manifold := recognise(stack)) is not None:
            found[name] = stack, manifold, f"array {name!r}" if name else "NumPy array"
    if len(found) > 1:
        found = {name: item for name, item in found.items() if _any_usable(*item[:2])} or found
    if len(found) > 1:
        raise ValueError(f"{path} has several arrays of points: {', '.join(found)}. Which one? Name it with --key.")
    if not found:
        raise ValueError(
            f"{path}: sample 0, like the others, is not symmetric, not a rotation and not a rigid transform. "
            f"Check that samples lie along the first axis: the file holds {contents}.{_OTHERS}"
        )
    return next(iter(found.values()))


def _any_usable(stack: Array, manifold: Manifold) -> bool:
    return bool((is_covariance if isinstance(manifold, SPD) else manifold.belongs)(stack).any())


def recognise(stack: Array) -> Manifold | None:
    """The manifold that most samples belong to or, failing that, resemble: a bad sample then gets its own error."""
    n, finite = stack.shape[-1], np.flatnonzero(np.isfinite(stack).all(axis=(1, 2)))
    some = stack[finite[:: len(finite) // 500 + 1]].astype(float)
    with np.errstate(all="ignore"):
        symmetric = abs(some - some.mT).max(axis=(1, 2)) <= 1e-3 * abs(some).max(axis=(1, 2))
        resemblance: dict[Manifold, Array] = {SPD(n): symmetric}
        if n in (3, 4):
            blocks = some[:, :3, :3]
            resemblance[SO3() if n == 3 else SE3()] = abs(blocks @ blocks.mT - np.eye(3)).max(axis=(1, 2)) < 0.1
    votes = {
        manifold: manifold.belongs(some[alike]).sum() + alike.sum() if alike.any() else 0
        for manifold, alike in resemblance.items()
    }
    best = max(reversed(votes), key=votes.__getitem__)
    return best if votes[best] or not len(some) else None
