"""Pose graphs in g2o's text format."""

import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.io.table import Line, Table, parse_table, read_lines
from geodesica.manifolds import SE3, SPD, from_quaternion, make_pose, to_quaternion

_VERTEX, _EDGE = "VERTEX_SE3:QUAT", "EDGE_SE3:QUAT"
_WIDTHS = {_VERTEX: 8, _EDGE: 30}
_RECORD = re.compile(r'[\s",;|]*([^\s",;|]*)"?\s*[,;|]?\s*')
_FIELDS = re.compile(r'[^\s",;|]+')
_UPPER = np.triu_indices(6)
_SWAP = np.roll(np.arange(6), 3)
# How much of a rotation vector the file's error holds. g2o's is the vector part of the quaternion.
_ANGLE_SHARES = {"g2o": 0.5, "gtsam": 1.0}
_ROUNDING, _LEAST_INFORMATION = 1e-4, 1e-9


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


def read_pose_graph(path: FilePath, convention: str = "g2o") -> PoseGraph:
    """Read a 3-D g2o file. With `convention="gtsam"`, its rotations weigh four times more, as in GTSAM's reader.

    A direction in which an edge has no information gets a variance 1e9 times that of the others.
    """
    file, scales = Path(path), _scales(convention)
    records = _records(file)
    if not records[_EDGE]:
        raise ValueError(
            f"{file} holds no {_EDGE} line, so it is no 3-D pose graph. `read_poses` reads vertices alone."
        )
    edges = _table(records[_EDGE], _EDGE, file)
    ends = np.column_stack([_ids(edges, column, file) for column in range(2)])
    _require(ends[:, 0] != ends[:, 1], edges, file, "the edge ties a vertex to itself. Remove the line.")
    ids, pairs = np.unique(ends, return_inverse=True)
    information = np.empty((len(ends), 6, 6))
    information[:, *_UPPER] = information.mT[:, *_UPPER] = edges.values[:, 9:]
    covariances = _inverse(information[:, _SWAP[:, None], _SWAP] * scales, edges, file)
    poses = _vertices(records[_VERTEX], ids, file) if records[_VERTEX] else None
    return PoseGraph(pairs, _poses(edges, 2, file), covariances, ids, poses, _fixed(records["FIX"], ids, file))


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
    lines = [] if poses is None else _lines(_VERTEX, ids[:, None], _numbers(poses))
    lines += _lines(_EDGE, ids[pairs], np.hstack([_numbers(transforms), upper]))
    lines += [f"FIX {ids[node]}\n" for node in graph.fixed]
    with whole_file(path) as draft:
        draft.write_text("".join(lines), encoding="ascii")


def _numbers(poses: Array) -> Array:
    return np.hstack([poses[:, :3, 3], to_quaternion(poses[:, :3, :3])])


def _lines(tag: str, ids: Array, numbers: Array) -> list[str]:
    return [f"{tag} {' '.join(map(str, a + b))}\n" for a, b in zip(ids.tolist(), numbers.tolist(), strict=True)]


def _scales(convention: str) -> Array:
    if convention not in _ANGLE_SHARES:
        raise ValueError(f"convention must be 'g2o' or 'gtsam', not {convention!r}.")
    shares = np.repeat([_ANGLE_SHARES[convention], 1.0], 3)
    return np.outer(shares, shares)


def _records(path: Path) -> dict[str, list[Line]]:
    """The lines of each kind, without their tags."""
    records: dict[str, list[Line]] = {_VERTEX: [], _EDGE: [], "FIX": []}
    for number, text in read_lines(path):
        match = _RECORD.match(text)
        assert match is not None
        tag = match[1].upper()
        if tag in records:
            records[tag].append((number, text[match.end() :]))
        elif tag.startswith(("VERTEX_SE2", "EDGE_SE2", "VERTEX2", "EDGE2")):
            raise ValueError(f"{path}, line {number}: {tag[:40]} belongs to a 2-D graph. Only 3-D graphs are read.")
        elif not tag.startswith(("#", "%", "PARAMS_")) and (any(records.values()) or not _is_title(text)):
            raise ValueError(
                f"{path}, line {number}: {match[1][:40]!r} is not {_VERTEX}, {_EDGE} or FIX. "
                "If the graph can do without the line, remove it or start it with #."
            )
    return records


def _is_title(text: str) -> bool:
    return len(re.findall(r"[\s,;|]-?\d", text)) < _WIDTHS[_VERTEX] and not text.upper().startswith(
        ("VERTEX_", "EDGE_")
    )


def _table(lines: list[Line], tag: str, path: Path) -> Table:
    # The table takes its width from its first row, and would pass over a damaged one as a title.
    number, text = lines[0]
    first = parse_table(lines[:1], path) if len(_FIELDS.findall(text)) >= _WIDTHS[tag] else None
    if first is None or first.values.shape[1] != _WIDTHS[tag]:
        raise ValueError(
            f"{path}, line {number}: {tag} takes {_WIDTHS[tag]} numbers. If the line was cut short, remove it."
        )
    table = parse_table(lines if all(text for _, text in lines) else [(n, text or "?") for n, text in lines], path)
    _require(np.isfinite(table.values).all(axis=1), table, path, "a value is no finite number. Correct or remove it.")
    return table


def _require(valid: Array | np.bool_, table: Table, path: Path, cause: str) -> None:
    if not valid.all():
        raise ValueError(f"{path}, line {table.lines[np.argmin(valid)]}: {cause}")


def _ids(table: Table, column: int, path: Path) -> Array:
    ids = table.values[:, column]
    if abs(ids).max() >= 2**53:  # GTSAM's symbols hold a letter in their top byte
        ids = table.exact_integers(column)
    if ids.dtype.kind == "f":
        _require((ids % 1 == 0) & (abs(ids) < 2**53), table, path, "a vertex id must be a whole number, below 2⁶³.")
    return ids.astype(np.int64)


def _poses(table: Table, start: int, path: Path) -> Array:
    quaternions = table.values[:, start + 3 : start + 7]
    cause = "the quaternion (qx qy qz qw, after x y z) is not of length 1. Correct or remove the line."
    _require(abs(np.hypot.reduce(quaternions, axis=1) - 1) < 0.1, table, path, cause)
    return make_pose(from_quaternion(quaternions), table.values[:, start : start + 3])


def _vertices(lines: list[Line], ids: Array, path: Path) -> Array | None:
    table = _table(lines, _VERTEX, path)
    listed, poses = _ids(table, 0, path), _poses(table, 1, path)
    names, rows = np.unique(listed, return_index=True)
    same = (poses == poses[rows[np.searchsorted(names, listed)]]).all(axis=(1, 2))
    _require(same, table, path, "this vertex was given another pose above. Remove one of the two lines.")
    if len(idle := np.setdiff1d(names, ids)):
        warnings.warn(f"{path}: left out {len(idle)} vertices that no edge names, first {idle[0]}.", stacklevel=3)
    return poses[rows[np.searchsorted(names, ids)]] if np.isin(ids, names).all() else None


def _fixed(lines: list[Line], ids: Array, path: Path) -> tuple[int, ...]:
    places = {str(name): place for place, name in enumerate(ids.tolist())} if lines else {}
    fixed = []
    for number, text in lines:
        for name in _FIELDS.findall(text.partition("#")[0]):
            if name not in places:
                raise ValueError(f"{path}, line {number}: no edge names the vertex {name[:40]!r}. Remove it from FIX.")
            fixed.append(places[name])
    return tuple(dict.fromkeys(fixed))


def _inverse(information: Array, table: Table, path: Path) -> Array:
    diagonal = np.einsum("eii->ei", information)
    # An empty diagonal entry takes its unit from the largest of its kind, rotation or translation, in the file.
    units = diagonal.reshape(-1, 2, 3).max(axis=(0, 2)).repeat(3)
    roots = np.sqrt(np.where(diagonal > 0, diagonal, np.where(units > 0, units, 1.0)))
    scales = roots[:, :, None] * roots[:, None]
    scaled = information / scales
    doubtful = np.flatnonzero((2 * np.einsum("eii->ei", scaled) - abs(scaled).sum(axis=2)).min(axis=1) < _ROUNDING)
    values, vectors = np.linalg.eigh(scaled[doubtful])
    valid = np.ones(len(scaled), bool)
    valid[doubtful] = values[:, 0] > -_ROUNDING
    cause = "the information matrix has a negative eigenvalue. Its 21 numbers must be the upper triangle, row by row."
    _require(valid, table, path, cause)
    scaled[doubtful] = vectors * np.maximum(values, _LEAST_INFORMATION)[:, None] @ vectors.mT
    covariances = np.linalg.inv(scaled) / scales
    return (covariances + covariances.mT) / 2
