"""Pose graphs in the text formats of g2o and TORO."""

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
from geodesica.manifolds import SE, SPD, from_quaternion, from_rotvec, make_pose, to_quaternion

VERTEX = "VERTEX_SE3:QUAT"
_LONGEST_TAG = len(VERTEX) + 1
_FIELDS = re.compile(r'[^\s",;|]+')
# How much of a rotation vector the file's error holds. g2o's is the vector part of the quaternion.
_ANGLE_SHARES = {"g2o": 0.5, "gtsam": 1.0}
_ROUNDING, _LEAST_INFORMATION = 1e-4, 1e-9
_MOST_TITLES = 50  # lines
_BATCH = 1024  # matrices that fit in the cache


def _upper_triangle(size: int, turns: int) -> Array:
    """For each entry of a matrix with the rotation first, its place in the triangle of one with `turns` rows last."""
    places, upper = np.zeros((size, size), int), np.triu_indices(size)
    places[upper] = places.T[upper] = np.arange(len(upper[0]))
    return np.roll(places, turns, axis=(0, 1))


class _Dialect(NamedTuple):
    vertex: str
    edge: str
    width: int
    """The numbers of a pose: x y z and a quaternion, x y z roll pitch yaw, or x y and an angle."""
    entries: Array
    """For each entry of the information matrix, rotation first, its place among the numbers after the pose."""


_G2O = _Dialect(VERTEX, "EDGE_SE3:QUAT", 7, _upper_triangle(6, 3))
_G2O_PLANAR = _Dialect("VERTEX_SE2", "EDGE_SE2", 3, _upper_triangle(3, 1))
_TORO = _Dialect("VERTEX3", "EDGE3", 6, _G2O.entries)
_TORO_PLANAR = _Dialect("VERTEX2", "EDGE2", 3, np.array([[3, 4, 5], [4, 0, 1], [5, 1, 2]]))
_DIALECTS = {
    tag: dialect
    for dialect in (_G2O, _G2O_PLANAR, _TORO, _TORO_PLANAR, _TORO_PLANAR._replace(vertex="VERTEX", edge="EDGE"))
    for tag in (dialect.vertex, dialect.edge)
}


class PoseGraph(NamedTuple):
    """The edges and vertices of a pose graph. In the plane, all matrices are 3×3.

    The first three members are the arguments of `register_multiple`, which does the pose-graph optimisation.
    """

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
    """Read a SLAM pose graph in SE(3) or SE(2), in the format of g2o or of TORO.

    A direction in which an edge has no information gets a variance 1e9 times that of the others.

    Args:
        path: A text file, perhaps gzipped.
        convention: "g2o", or "gtsam" to read 3-D information matrices as GTSAM does: in g2o's format, rotations then
            weigh four times more, and in TORO's they come first.
        strict: Whether to refuse negative information. Otherwise it counts as none.

    Returns:
        The edges with their relative poses and covariances, and the vertices if the file has them all.
    """
    file = Path(path)
    dialect, vertex_lines, edge_lines, fix_lines = _records(file)
    scales, entries, start = _scales(convention, dialect), dialect.entries, 2 + dialect.width
    edges, values = _table(edge_lines, dialect.edge, start + entries.max() + 1, file, start if dialect is _TORO else 0)
    ends = np.column_stack([_ids(edges, values, column) for column in range(2)])
    edges.require(ends[:, 0] != ends[:, 1], "the edge ties a vertex to itself. Remove the line.")
    ids, pairs = np.unique(ends, return_inverse=True)
    triangles = values[:, start:]
    if dialect is _TORO and convention == "gtsam":
        entries = _upper_triangle(6, 0)
    elif dialect.width == 3 and not triangles[:, 2].any() and (triangles[:, 5] > 0).all():
        entries = _G2O_PLANAR.entries  # some programs write this order under TORO's tags, in whose own it is indefinite
    if triangles.size:
        covariances = _covariances(triangles, entries, scales, edges, strict)
    else:  # TORO weighs such edges alike
        covariances = np.tile(np.eye(6), (len(pairs), 1, 1))
    poses = _vertices(vertex_lines, dialect, ids, file) if vertex_lines else None
    return PoseGraph(pairs, _poses(edges, values[:, 2:start]), covariances, ids, poses, _fixed(fix_lines, ids, file))


def write_pose_graph(graph: PoseGraph, path: FilePath, convention: str = "g2o") -> None:
    """Save a pose graph as a g2o file, which GTSAM reads too.

    Args:
        graph: The graph. For a solved one, pass `graph._replace(poses=result.poses)`.
        path: The file to write.
        convention: "g2o" or "gtsam", for the program whose meaning of the information matrices is written.
    """
    dialect, group = (_G2O_PLANAR, SE(2)) if np.shape(graph.transforms)[-2:] == (3, 3) else (_G2O, SE(3))
    pairs, transforms = np.asarray(graph.pairs), group.validate(graph.transforms, "transforms")
    covariances = SPD(group.dim).validate(graph.covariances, "covariances")
    information = np.linalg.inv(covariances) / _scales(convention, dialect)
    if pairs.dtype.kind not in "iu" or pairs.shape != (*transforms.shape[:-2], 2) or pairs.min(initial=0) < 0:
        raise ValueError("pairs must hold two integers from 0 up for each transform.")
    ids = np.arange(pairs.max(initial=0) + 1) if graph.ids is None else np.asarray(graph.ids)
    poses = None if graph.poses is None else group.validate(graph.poses, "poses")
    if pairs.max(initial=0) >= len(ids) or (poses is not None and poses.shape[:-2] != ids.shape):
        raise ValueError(f"The pairs need {pairs.max(initial=0) + 1} poses and as many ids. Give one of each a vertex.")
    rows, columns = np.divmod(np.unique(dialect.entries, return_index=True)[1], group.dim)
    upper = np.broadcast_to(information, (len(pairs), group.dim, group.dim))[:, rows, columns]
    with whole_file(path) as draft, draft.open("w", encoding="ascii") as file:
        if poses is not None:
            file.writelines(_lines(dialect.vertex, ids[:, None], _numbers(poses)))
        file.writelines(_lines(dialect.edge, ids[pairs], np.hstack([_numbers(transforms), upper])))
        file.writelines(f"FIX {ids[node]}\n" for node in graph.fixed)


def _numbers(poses: Array) -> Array:
    if poses.shape[-1] == 3:
        return np.column_stack([poses[:, :2, 2], np.arctan2(poses[:, 1, 0], poses[:, 0, 0])])
    return np.hstack([poses[:, :3, 3], to_quaternion(poses[:, :3, :3])])


def _lines(tag: str, ids: Array, numbers: Array) -> Iterator[str]:
    template = tag + " %s" * ids.shape[1] + " %r" * numbers.shape[1] + "\n"
    return (template % (*a.tolist(), *b.tolist()) for a, b in zip(ids, numbers, strict=True))


def _scales(convention: str, dialect: _Dialect) -> Array:
    if convention not in _ANGLE_SHARES:
        raise ValueError(f"convention must be 'g2o' or 'gtsam', not {convention!r}.")
    shares = np.repeat([_ANGLE_SHARES[convention], 1.0], 3) if dialect is _G2O else np.ones(len(dialect.entries))
    return np.outer(shares, shares)


def tags_of(lines: Lines) -> list[str]:
    """The first word of each line, in capitals, as far as it can be that of a vertex or an edge."""
    heads = [text.lstrip(PADDING).partition(" ")[0][:_LONGEST_TAG] for text in lines.texts]
    tags = {head: "".join(_FIELDS.findall(head)[:1]).upper() for head in set(heads)}
    return list(map(tags.__getitem__, heads))


def _records(path: Path) -> tuple[_Dialect, Lines, Lines, Lines]:
    """The dialect of the first edge, and the lines of vertices, of edges and of FIX."""
    lines = read_lines(path)
    tags = tags_of(lines)
    edge_tags = {dialect.edge for dialect in _DIALECTS.values()}
    edges = (tag for tag, text in zip(tags, lines.texts, strict=True) if tag in edge_tags and not _is_title(text))
    if (dialect := _DIALECTS.get(next(edges, ""))) is None:
        raise ValueError(
            f"{path} holds no EDGE_SE3:QUAT line, nor EDGE_SE2, EDGE3 or EDGE2, so it is no pose graph. "
            "`read_poses` reads vertices alone."
        )
    kinds = dialect.vertex, dialect.edge, "FIX"
    # EQUIV marks poses at one place, which TORO merges only on request.
    if foreign := {tag for tag in set(tags) if tag not in kinds and not tag.startswith(("#", "%", "PARAMS_", "EQUIV"))}:
        first = next(k for k, tag in enumerate(tags) if tag in kinds)
        for k, (number, text) in enumerate(lines):
            if tags[k] in foreign and (k > first or not _is_title(text)):
                raise ValueError(
                    f"{path}, line {number}: {''.join(_FIELDS.findall(text[:40])[:1])!r} is not {kinds[0]}, {kinds[1]} "
                    "or FIX. If the graph can do without the line, remove it or start it with #."
                )
    vertices, ties, fixes = (
        lines.where([tag == kind for tag in tags]) if kind in tags else lines[:0] for kind in kinds
    )
    return dialect, vertices, ties, fixes


def vertices_in_space(lines: Lines, path: Path) -> tuple[Array, Array] | None:
    """The ids and 4×4 poses of a planar or TORO graph's vertices. Planar ones lie in z = 0."""
    start = lines[:_MOST_TITLES]
    if "VERTEX" not in (words := "".join(start.texts).upper()) and "EDGE" not in words:
        return None
    tags = (
        tag for tag, text in zip(tags_of(start), start.texts, strict=True) if tag in _DIALECTS and not _is_title(text)
    )
    if (dialect := _DIALECTS.get(next(tags, ""), _G2O)) is _G2O:
        return None
    if not (vertices := lines.where([tag == dialect.vertex for tag in tags_of(lines)])):
        raise ValueError(f"{path} holds no {dialect.vertex} line. `geodesica register multiple -o` finds its poses.")
    table, values = _table(vertices, dialect.vertex, 1 + dialect.width, path)
    numbers = values[:, 1:] if dialect is _TORO else np.insert(values[:, 1:], [2, 2, 2], 0, axis=1)  # z, roll and pitch
    return _ids(table, values, 0), _poses(table, numbers)


def _is_title(text: str) -> bool:
    tagged = re.match(r"(?i)[\W_]*(VERTEX|EDGE)(_|\d|\W+\d+\W+\d)", text)
    return len(re.findall(r"[\s,;|]-?\d", text)) < 8 and not tagged


def _table(lines: Lines, tag: str, width: int, path: Path, short_width: int = 0) -> tuple[Table, Array]:
    """With the numbers after the tag."""
    table = parse_records(lines, path)
    if table.width - 1 not in (width, short_width or width):
        raise table.error(0, f"{tag} takes {width} numbers. If the line was cut short, remove it.")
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
    if values.shape[1] == 3:
        poses, cosines, sines = np.zeros((len(values), 3, 3)), np.cos(values[:, 2]), np.sin(values[:, 2])
        poses[:, 0, 0], poses[:, 0, 1], poses[:, 1, 0], poses[:, 1, 1] = cosines, -sines, sines, cosines
        poses[:, :2, 2], poses[:, 2, 2] = values[:, :2], 1
        return poses
    if values.shape[1] == 6:
        roll, pitch, yaw = from_rotvec(values.T[3:, :, None] * np.eye(3)[:, None])
        return make_pose(yaw @ pitch @ roll, values[:, :3])
    cause = "the quaternion (qx qy qz qw, after x y z) is not of length 1. Correct or remove the line."
    table.require(has_unit_length(values[:, 3:]), cause)
    return make_pose(from_quaternion(values[:, 3:]), values[:, :3])


def _vertices(lines: Lines, dialect: _Dialect, ids: Array, path: Path) -> Array | None:
    table, values = _table(lines, dialect.vertex, 1 + dialect.width, path)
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
def _covariances(triangles: Array, entries: Array, weights: Array, table: Table, strict: bool) -> Array:
    """The inverses of the file's information matrices, times `weights` and with the rotation first."""
    dim, turns = len(entries), len(entries) // 2
    diagonal = triangles.T[entries.diagonal()] * weights.diagonal()[:, None]
    # An empty diagonal entry takes its unit from the largest of its kind, rotation or translation, in the file.
    units = np.repeat([diagonal[:turns].max(), diagonal[turns:].max()], [turns, dim - turns])[:, None]
    factors = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.where(units > 0, units, 1.0)))
    covariances, valid = np.empty((len(triangles), dim, dim)), np.ones(len(triangles), bool)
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
    order = "xx xy yy θθ xθ yθ" if entries is _TORO_PLANAR.entries else "the upper triangle, row by row"
    cause = (
        f"the information matrix has a negative eigenvalue. Its {triangles.shape[1]} numbers must be {order}. "
        "To do without them, use --estimate-noise, or read with strict=False."
    )
    table.require(valid | (not strict), cause)
    table.require(np.isfinite(covariances), "the information is too small to invert. Correct or remove the line.")
    return covariances


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Gauss–Jordan in place on symmetric matrices (dim, dim, E), and which are safely positive definite.

    With the edges along the last axis, it is several times faster than a LAPACK call for each.
    """
    positive = np.ones(matrices.shape[-1], bool)
    for k in range(len(matrices)):
        column = matrices[k].copy()
        positive &= column[k] > 0
        row = column / column[k]
        matrices -= column[:, None] * row
        matrices[k] = matrices[:, k] = row
        matrices[k, k] = -1 / column[k]
    return -matrices, positive & (-matrices.trace() < 1 / _LEAST_INFORMATION)
