"""Trajectories in the TUM, KITTI and EuRoC formats, and the vertices of g2o pose graphs."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.table import Table, parse_table, read_lines
from geodesica.manifolds import SE3, InvalidPointError, from_quaternion

_VERTEX = "VERTEX_SE3:QUAT"
_ROLES = ("px", "py", "pz", "qx", "qy", "qz", "qw")
_STEMS = {
    "p": {"", "t", "p", "pos", "position", "trans", "translation"},
    "q": {"q", "quat", "quaternion", "orientation", "rot", "rotation"},
}
_TIME_NAMES = re.compile(r"t|ts|sec\w*|.*time.*|.*stamp.*")


class Trajectory(NamedTuple):
    times: Array
    """As in the file: float seconds for TUM, int64 nanoseconds for EuRoC. Row numbers for KITTI, ids for g2o."""
    poses: Array
    """(N, 4, 4), from the moving frame to the world."""


class PoseRows(NamedTuple):
    """A trajectory as written, before its poses are checked."""

    times: Array
    poses: Array
    lines: Array
    format: str


class _Layout(NamedTuple):
    format: str
    time: int | None
    columns: list[int]  # of _ROLES


_TUM = _Layout("TUM trajectory", 0, [1, 2, 3, 4, 5, 6, 7])
_EUROC = _Layout("EuRoC trajectory", 0, [1, 2, 3, 5, 6, 7, 4])


def read_poses(path: str | os.PathLike[str]) -> Trajectory:
    """Read a trajectory. A header decides what its columns mean; without one, their number does."""
    rows = read_pose_rows(Path(path))
    try:
        return Trajectory(rows.times, SE3().validate(rows.poses))
    except InvalidPointError as error:
        raise ValueError(f"{path}, line {rows.lines[error.index[0]]}: the pose {error.cause}") from None


def read_pose_rows(path: Path, *, keep_invalid: bool = False) -> PoseRows:
    """With `keep_invalid`, a bad quaternion gives a pose of NaN and not an error."""
    lines = read_lines(path)
    vertices = [(number, text[len(_VERTEX) :]) for number, text in lines if text[:15].upper() == _VERTEX]
    table = parse_table(vertices or lines, path)
    layout = _layout(table, path)
    poses = np.tile(np.eye(4), (len(table.values), 1, 1))
    if layout is None:
        poses[:, :3] = table.values.reshape(-1, 3, 4)
        return PoseRows(np.arange(len(poses), dtype=float), poses, table.lines, "KITTI trajectory")

    quaternions = table.values[:, layout.columns[3:]]
    lengths = np.hypot.reduce(quaternions, axis=1)
    unit = abs(lengths - 1) < 0.1
    if not unit.all() and not keep_invalid:
        row = np.argmin(unit)
        raise ValueError(
            f"{path}, line {table.lines[row]}: the quaternion has length {lengths[row]:.3g}, not 1. "
            "Remove the line, or name the columns in a header if they are in another order."
        )
    poses[unit, :3, :3], poses[~unit] = from_quaternion(quaternions[unit]), np.nan
    poses[:, :3, 3] = table.values[:, layout.columns[:3]]
    times = np.arange(len(poses), dtype=float) if layout.time is None else table.values[:, layout.time]
    if layout.time is not None and (layout.format == _EUROC.format or _in_nanoseconds(times)):
        times = table.exact_integers(layout.time)
    return PoseRows(times, poses, table.lines, "g2o vertices" if vertices else layout.format)


def _in_nanoseconds(times: Array) -> bool:
    return bool(times[0] > 1e15)


def _layout(table: Table, path: Path) -> _Layout | None:
    """None stands for KITTI's matrices."""
    for names in table.headers:
        roles = [_role(name) for name in names]
        if set(_ROLES) <= set(roles):
            time = next((k for k, name in enumerate(names) if _TIME_NAMES.fullmatch(name)), None)
            columns = [roles.index(role) for role in _ROLES]
            time = 0 if time is None and min(columns) > 0 else time
            known = (layout for layout in (_TUM, _EUROC) if layout[1:] == (time, columns))
            return next(known, _Layout("table of poses", time, columns))
    width = table.values.shape[1]
    numbered = any(re.fullmatch(r"q[_.]?\d", name) for names in table.headers for name in names)
    if width == 8 and (numbered or _in_nanoseconds(table.values[:, 0])):
        raise ValueError(
            f"{path} does not say where the quaternion's w is: TUM has it last, and EuRoC first. "
            "Add a header such as '# time x y z qw qx qy qz'."
        )
    if width not in (8, 12, 17):
        raise ValueError(
            f"{path}, line {table.lines[0]}: it has {width} values, but TUM has 8, KITTI 12 and EuRoC 17. "
            "For another layout, name the columns in a header, such as '# time x y z qx qy qz qw'."
        )
    return {8: _TUM, 12: None, 17: _EUROC}[width]


def _role(name: str) -> str | None:
    """'qw' for names such as qw, q_RS_w or pose.orientation.w."""
    words = re.split(r"[\s_.]+", name[:-1].strip(" _."))
    kinds = [kind for kind, stems in _STEMS.items() if words[0] in stems or words[-1] in stems - {"t", "p", "q"}]
    return kinds[0] + name[-1:] if kinds else None
