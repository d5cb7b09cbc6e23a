"""Trajectories in the TUM, KITTI and EuRoC formats, and the vertices of g2o pose graphs."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.pose_columns import Columns, find_columns, hints_at_quaternion
from geodesica.io.table import Line, Table, parse_table, read_lines
from geodesica.manifolds import SE3, InvalidPointError, from_quaternion

_VERTEX = "VERTEX_SE3:QUAT"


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


_FORMATS = {
    Columns(0, (1, 2, 3), (4, 5, 6, 7)): "TUM trajectory",
    Columns(0, (1, 2, 3), (5, 6, 7, 4)): "EuRoC trajectory",
}
_TUM, _EUROC = _FORMATS


def read_poses(path: str | os.PathLike[str]) -> Trajectory:
    """Read a trajectory. A header decides what its columns mean; without one, their number does."""
    rows = parse_pose_rows(read_lines(Path(path)), Path(path))
    try:
        return Trajectory(rows.times, SE3().validate(rows.poses))
    except InvalidPointError as error:
        raise ValueError(f"{path}, line {rows.lines[error.index[0]]}: the pose {error.cause}") from None


def parse_pose_rows(lines: list[Line], path: Path, *, keep_invalid: bool = False) -> PoseRows:
    """With `keep_invalid`, a bad quaternion gives a pose of NaN and not an error."""
    vertices = [(number, text[len(_VERTEX) :]) for number, text in lines if text[:15].upper() == _VERTEX]
    table = parse_table(vertices or lines, path)
    layout = _layout(table, path)
    poses = np.tile(np.eye(4), (len(table.values), 1, 1))
    if layout is None:
        poses[:, :3] = table.values.reshape(-1, 3, 4)
        return PoseRows(np.arange(len(poses), dtype=float), poses, table.lines, "KITTI trajectory")

    quaternions = table.values[:, layout.quaternion]
    times = np.arange(len(poses), dtype=float) if layout.time is None else table.values[:, layout.time]
    lengths = np.hypot.reduce(quaternions, axis=1)
    usable = (abs(lengths - 1) < 0.1) & np.isfinite(times)
    if not usable.all() and not keep_invalid:
        row = np.argmin(usable)
        cause = f"the quaternion has length {lengths[row]:.3g}, not 1" if np.isfinite(times[row]) else "it has no time"
        raise ValueError(
            f"{path}, line {table.lines[row]}: {cause}. "
            "Remove the line, or name the columns in a header if they are in another order."
        )
    poses[usable, :3, :3], poses[~usable] = from_quaternion(quaternions[usable]), np.nan
    poses[:, :3, 3] = table.values[:, layout.position]
    if layout.time is not None and (table.values.shape[1] == 17 or _in_nanoseconds(times)):
        times = table.exact_integers(layout.time)
    return PoseRows(times, poses, table.lines, "g2o vertices" if vertices else _FORMATS.get(layout, "table of poses"))


def _in_nanoseconds(times: Array) -> bool:
    return bool(times[0] > 1e15)


def _layout(table: Table, path: Path) -> Columns | None:
    """None stands for KITTI's matrices."""
    width = table.values.shape[1]
    for names in table.headers:
        if (columns := find_columns(names, table.values)) is not None:
            return columns
    puzzling = any(hints_at_quaternion(names) for names in table.headers)
    if width == 8 and (puzzling or _in_nanoseconds(table.values[:, 0])):
        raise ValueError(
            f"{path} does not make clear where the quaternion's w is: TUM has it last, and EuRoC first. "
            "Give it a header such as '# time x y z qw qx qy qz'."
        )
    if width not in (8, 12, 17):
        raise ValueError(
            f"{path}, line {table.lines[0]}: it has {width} values, but TUM has 8, KITTI 12 and EuRoC 17. "
            "For another layout, name the columns in a header, such as '# time x y z qx qy qz qw'."
        )
    return {8: _TUM, 12: None, 17: _EUROC}[width]
