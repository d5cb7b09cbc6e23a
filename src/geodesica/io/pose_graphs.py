"""Pose graphs in g2o's text format."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.io.pose_columns import has_unit_length
from geodesica.io.table import Table, parse_records
from geodesica.io.text import PADDING, Lines, read_lines
from geodesica.manifolds import SE3, SPD, from_quaternion, make_pose, to_quaternion

VERTEX, _EDGE = "VERTEX_SE3:QUAT", "EDGE_SE3:QUAT"
_WIDTHS = {VERTEX: 8, _EDGE: 30}
_FIELDS = re.compile(r'[^\s",;|]+')
_UPPER = np.triu_indices(6)
_PACKED = np.zeros((6, 6), int)  # for each entry of the matrix, its place in the upper triangle
_PACKED[_UPPER] = _PACKED.T[_UPPER] = np.arange(21)
_SWAP = np.roll(np.arange(6), 3)
# How much of a rotation vector the file's error holds. g2o's is the vector part of the quaternion.
_ANGLE_SHARES = {"g2o": 0.5, "gtsam": 1.0}
_ROUNDING, _LEAST_INFORMATION = 1e-4, 1e-9
_BATCH = 1024  # matrices that fit in the cache


class PoseGraph(NamedTuple):
    """The first three members are the arguments of `register_multiple`."""

    pairs: Array
    """(E, 2): positions in `ids`."""
    transforms: Array
    """(E, 4, 4). Pair (i, j) measures Tᵢ⁻¹Tⱼ."""
    covariances: Array
    """(E, 6, 6), of body-frame twists: rotation first, in radians."""
    ids: Array | None = None
    """(N,): the file's number for each pose, in rising order."""
    poses: Array | None = None
    """(N, 4, 4): the file's vertices, if it has them all."""
    fixed: tuple[int, ...] = ()
    """The positions in `ids` that FIX lines name."""


def read_pose_graph(path: FilePath, convention: str = "g2o", *, strict: bool = True) -> PoseGraph:
    """Read a 3-D g2o file. With `convention="gtsam"`, its rotations weigh four times more, as in GTSAM's reader.

    A direction in which an edge has no information gets a variance 1e9 times that of the others. So does one whose
    information is negative, unless `strict` refuses it.
    """
    file, scales = Path(path), _scales(convention)
    records = _records(file)
    if not records[_EDGE]:
        raise ValueError(
            f"{file} holds no {_EDGE} line, so it is no 3-D pose graph. `read_poses` reads vertices alone."
        )
    edges, values = _table(records[_EDGE], _EDGE, file)
    ends = np.column_stack([_ids(edges, values, column) for column in range(2)])
    edges.require(ends[:, 0] != ends[:, 1], "the edge ties a vertex to itself. Remove the line.")
    ids, pairs = np.unique(ends, return_inverse=True)
    covariances = _covariances(values[:, 9:], scales, edges, strict)
    poses = _vertices(records[VERTEX], ids, file) if records[VERTEX] else None
    return PoseGraph(pairs, _poses(edges, values[:, 2:9]), covariances, ids, poses, _fixed(records["FIX"], ids, file))


def write_pose_graph(graph: PoseGraph, path: FilePath, convention: str = "g2o") -> None:
    """Write a file that g2o and GTSAM read. For a solved graph, pass `graph._replace(poses=result.poses)`."""
    pairs, transforms = np.asarray(graph.pairs), SE3().validate(graph.transforms, "transforms")
    information = np.linalg.inv(SPD(6).validate(graph.covariances, "covariances")) / _scales(convention)
    if pairs.dtype.kind not in "iu" or pairs.shape != (*transforms.shape[:-2], 2) or pairs.min(initial=0) < 0:
        raise ValueError("pairs must hold two integers from 0 up for each transform.")
    ids = np.arange(pairs.max(initial=0) + 1) if graph.ids is None else np.asarray(graph.ids)
    poses = None if graph.poses is None else SE3().validate(graph.poses, "poses")
    if pairs.max(initial=0) >= len(ids) or (poses is not None and poses.shape[:-2] != ids.shape):
        raise ValueError(f"The pairs need {pairs.max(initial=0) + 1} poses and as many ids. Give one of each a vertex.")
    upper = np.broadcast_to(information, (len(pairs), 6, 6))[:, _SWAP[_UPPER[0]], _SWAP[_UPPER[1]]]
    with whole_file(path) as draft, draft.open("w", encoding="ascii") as file:
        if poses is not None:
            file.writelines(_lines(VERTEX, ids[:, None], _numbers(poses)))
        file.writelines(_lines(_EDGE, ids[pairs], np.hstack([_numbers(transforms), upper])))
        file.writelines(f"FIX {ids[node]}\n" for node in graph.fixed)


def _numbers(poses: Array) -> Array:
    return np.hstack([poses[:, :3, 3], to_quaternion(poses[:, :3, :3])])


def _lines(tag: str, ids: Array, numbers: Array) -> Iterator[str]:
    template = tag + " %s" * ids.shape[1] + " %r" * numbers.shape[1] + "\n"
    return (template % (*a.tolist(), *b.tolist()) for a, b in zip(ids, numbers, strict=True))


def _scales(convention: str) -> Array:
    if convention not in _ANGLE_SHARES:
        raise ValueError(f"convention must be 'g2o' or 'gtsam', not {convention!r}.")
    shares = np.repeat([_ANGLE_SHARES[convention], 1.0], 3)
    return np.outer(shares, shares)


def tags_of(lines: Lines) -> list[str]:
    """The first word of each line, in capitals, as far as it can be that of a vertex or an edge."""
    heads = [text.lstrip(PADDING)[: len(VERTEX) + 1] for text in lines.texts]
    tags = {head: "".join(_FIELDS.findall(head)[:1]).upper() for head in set(heads)}
    return list(map(tags.__getitem__, heads))


def _records(path: Path) -> dict[str, Lines]:
    """The lines of each kind."""
    lines, kinds = read_lines(path), (VERTEX, _EDGE, "FIX")
    tags = tags_of(lines)
    if foreign := {tag for tag in set(tags) if tag not in kinds and not tag.startswith(("#", "%", "PARAMS_"))}:
        first = next((k for k, tag in enumerate(tags) if tag in kinds), len(tags))
        for k, (number, text) in enumerate(lines):
            if tags[k].startswith(("VERTEX_SE2", "EDGE_SE2", "VERTEX2", "EDGE2")):
                raise ValueError(f"{path}, line {number}: {tags[k]} belongs to a 2-D graph. Only 3-D graphs are read.")
            if tags[k] in foreign and (k > first or not _is_title(text)):
                raise ValueError(
                    f"{path}, line {number}: {''.join(_FIELDS.findall(text[:40])[:1])!r} is not {VERTEX}, {_EDGE} or "
                    "FIX. If the graph can do without the line, remove it or start it with #."
                )
    return {kind: lines.where([tag == kind for tag in tags]) for kind in kinds}


def _is_title(text: str) -> bool:
    return len(re.findall(r"[\s,;|]-?\d", text)) < _WIDTHS[VERTEX] and not text.upper().startswith(("VERTEX_", "EDGE_"))


def _table(lines: Lines, tag: str, path: Path) -> tuple[Table, Array]:
    """With the numbers after the tag."""
    table = parse_records(lines, path)
    if table.width != 1 + _WIDTHS[tag]:
        raise table.error(0, f"{tag} takes {_WIDTHS[tag]} numbers. If the line was cut short, remove it.")
    values = table.numbers(range(1, table.width))
    table.require(np.isfinite(values), "a value is no finite number. Correct or remove it.")
    return table, values


def _ids(table: Table, values: Array, column: int) -> Array:
    ids = values[:, column]
    # GTSAM's symbols hold a letter in their top byte.
    if abs(ids).max() >= 2**53 and (exact := table.exact_integers(1 + column)) is not None:
        return exact
    table.require((ids == np.floor(ids)) & (abs(ids) < 2**53), "a vertex id must be a whole number, below 2⁶³.")
    return ids.astype(np.int64)


def _poses(table: Table, values: Array) -> Array:
    cause = "the quaternion (qx qy qz qw, after x y z) is not of length 1. Correct or remove the line."
    table.require(has_unit_length(values[:, 3:]), cause)
    return make_pose(from_quaternion(values[:, 3:]), values[:, :3])


def _vertices(lines: Lines, ids: Array, path: Path) -> Array | None:
    table, values = _table(lines, VERTEX, path)
    listed, poses = _ids(table, values, 0), _poses(table, values[:, 1:])
    if np.array_equal(listed, ids):
        return poses
    names, rows = np.unique(listed, return_index=True)
    same = poses == poses[rows[np.searchsorted(names, listed)]]
    table.require(same, "this vertex was given another pose above. Remove one of the two lines.")
    if len(idle := np.setdiff1d(names, ids)):
        warnings.warn(f"{path}: left out {len(idle)} vertices that no edge names, first {idle[0]}.", stacklevel=3)
    return poses[rows[np.searchsorted(names, ids)]] if np.isin(ids, names).all() else None


def _fixed(lines: Lines, ids: Array, path: Path) -> tuple[int, ...]:
    places = {str(name): place for place, name in enumerate(ids.tolist())} if lines else {}
    fixed = []
    for number, text in lines:
        for name in _FIELDS.findall(text.partition("#")[0])[1:]:
            if name not in places:
                raise ValueError(f"{path}, line {number}: no edge names the vertex {name[:40]!r}. Remove it from FIX.")
            fixed.append(places[name])
    return tuple(dict.fromkeys(fixed))


@np.errstate(all="ignore")
def _covariances(triangles: Array, weights: Array, table: Table, strict: bool) -> Array:
    """The inverses of the file's information matrices, times `weights` and with the rotation first."""
    entries = _PACKED[_SWAP[:, None], _SWAP]
    diagonal = triangles.T[entries.diagonal()] * weights.diagonal()[:, None]
    # An empty diagonal entry takes its unit from the largest of its kind, rotation or translation, in the file.
    units = diagonal.reshape(2, -1).max(axis=1).repeat(3)[:, None]
    factors = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.where(units > 0, units, 1.0)))
    covariances, valid = np.empty((len(triangles), 6, 6)), np.ones(len(triangles), bool)
    for start in range(0, len(triangles), _BATCH):
        part = slice(start, start + _BATCH)
        scales = factors[:, None, part] * factors[:, part]
        scaled = triangles[part].T[entries] * weights[..., None] * scales
        inverses, trusted = _invert(scaled.copy())
        if not trusted.all():
            doubtful = scaled[..., ~trusted].T
            values, vectors = np.linalg.eigh(np.where(abs(doubtful) < 2, doubtful, -2.0))
            valid[part][~trusted] = values[:, 0] > -_ROUNDING
            inverses[..., ~trusted] = (vectors / np.maximum(values, _LEAST_INFORMATION)[:, None] @ vectors.mT).T
        covariances[part] = ((inverses + inverses.swapaxes(0, 1)) * (scales / 2)).T
    cause = (
        "the information matrix has a negative eigenvalue. Its 21 numbers must be the upper triangle, row by row. "
        "To do without them, use --estimate-noise, or read with strict=False."
    )
    table.require(valid | (not strict), cause)
    table.require(np.isfinite(covariances), "the information is too small to invert. Correct or remove the line.")
    return covariances


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Gauss–Jordan in place on symmetric matrices (6, 6, E), and which are safely positive definite.

    With the edges along the last axis, it is several times faster than a LAPACK call for each.
    """
    positive = np.ones(matrices.shape[-1], bool)
    for k in range(6):
        column = matrices[k].copy()
        positive &= column[k] > 0
        row = column / column[k]
        matrices -= column[:, None] * row
        matrices[k] = matrices[:, k] = row
        matrices[k, k] = -1 / column[k]
    return -matrices, positive & (-matrices.trace() < 1 / _LEAST_INFORMATION)
