"""Trajectories in the TUM, KITTI and EuRoC formats, and the vertices of pose graphs."""

import re
import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io.pose_columns import Columns, as_matrices, find_pose_columns, has_unit_length, pose_header
from geodesica.io.pose_graphs import VERTEX, tags_of, vertices_in_space
from geodesica.io.pose_layouts import (
    DESCRIPTIONS,
    EUROC,
    KITTI,
    NANOSECONDS,
    TUM,
    check_heading,
    find_layout,
    unclear_order,
)
from geodesica.io.suffixes import Formats
from geodesica.io.table import Table, parse_records, parse_table
from geodesica.io.text import Lines, read_lines
from geodesica.manifolds import SE3, InvalidPointError

_FORMATS = Formats("Poses", (".g2o",), "text tables (TUM, KITTI, EuRoC, 4x4 matrices, or with a header)")
_G2O = Columns(1, (2, 3, 4), (5, 6, 7, 8))
_DATE = re.compile(r"\d+([-/.]\d+[-/.]|:\d+:)\d.*:.*|\d+[-/:]\d+[-/:][\d.,]+")


class Trajectory(NamedTuple):
    """The timestamps and poses that `read_poses` returns."""

    times: Array
    """(N,): floats for TUM, int64 nanoseconds for EuRoC, ids for g2o, Unix seconds for dates, or else row numbers."""
    poses: Array
    """(N, 4, 4), from the moving frame to the world."""


def read_poses(path: FilePath) -> Trajectory:
    """Read a trajectory of rigid poses, in the TUM, KITTI or EuRoC format or from any table with a header.

    A header decides what the columns mean. Without one, they must fit a known layout.

    Args:
        path: A text table, perhaps gzipped, or a g2o file, whose vertices are read.

    Returns:
        The timestamps (N,) and the poses (N, 4, 4), in the file's units.

    Examples:
        >>> import numpy as np
        >>> from geodesica.io import read_poses
        >>> rows = ["time,x,y,z,qw,qx,qy,qz", "0.0,0,0,0,1,0,0,0", "0.1,2,0,0,0.8,0,0,0.6"]
        >>> np.savetxt("poses.csv", rows, "%s")
        >>> times, poses = read_poses("poses.csv")
        >>> times.tolist(), poses[1, :3, 3].tolist()
        ([0.0, 0.1], [2.0, 0.0, 0.0])
    """
    try:
        lines = read_lines(Path(path))
        if vertices := vertices_in_space(lines, Path(path)):
            return Trajectory(*vertices)
        table = pose_table(lines, Path(path))
        (times, poses), _ = parse_poses(table)
    except ValueError as error:
        raise _FORMATS.explain(Path(path), error) from None
    try:
        return Trajectory(times, SE3().validate(poses))
    except InvalidPointError as error:
        raise table.error(error.index[0], f"the pose {error.cause}") from None


def pose_table(lines: Lines, path: Path) -> Table:
    """A table of poses or of rotations."""
    ends = "".join(lines.texts[:50] + lines.texts[-1:]).upper()
    tags = tags_of(lines) if "_SE3:QUAT" in ends or "_SE2" in ends else []
    if VERTEX in tags:
        # A line that is cut within its tag is kept, to be reported.
        vertices = lines.where([bool(tag) and VERTEX.startswith(tag) for tag in tags])
        return parse_records(vertices, path)
    if {"VERTEX_SE2", "EDGE_SE2"} & set(tags):
        raise ValueError(f"{path} is a 2-D graph. Save its poses as an array (N, 3, 3), and use --manifold se.")
    return parse_table(lines, path, pose_header, "rotations")


def parse_poses(table: Table, *, keep_invalid: bool = False) -> tuple[Trajectory, str]:
    """Unchecked poses, and their format. With `keep_invalid`, a gap or a bad quaternion gives NaN and no error."""
    columns, description = _layout(table)
    (time, position, rotation, last_row), dated = columns, None
    if table.names and time is not None and _DATE.fullmatch(table.cell(0, time)):
        dated, time = _seconds(table, time), None
    values = table.numbers([*position, *rotation, *last_row, *([] if time is None else [time])], gaps=keep_invalid)
    if columns == TUM and not table.names:
        check_heading(table, values)
    rotations = values[:, 3 : 3 + len(rotation)]
    times = np.arange(len(values), dtype=float) if time is None else values[:, -1].copy()
    times = times if dated is None else dated
    if time is not None and re.search(
        "(^|_)(nano|n)secs?$", "".join(table.names[time + 1 : time + 2])
    ):  # as ROS splits it
        times += table.numbers([time + 1], gaps=keep_invalid)[:, 0] / 1e9
    poses = np.zeros((len(values), 4, 4))
    poses[:, :3, :3], poses[:, :3, 3], poses[:, 3, 3] = as_matrices(rotations), values[:, :3], 1
    if last_row:
        poses[:, 3] = values[:, 12:16]
    remedy = "Remove the line, or name the columns in a header if they are in another order."
    if keep_invalid:
        poses[~np.isfinite(times)] = np.nan
    else:
        table.require(np.isfinite(times), f"it has no time. {remedy}")
        if len(rotation) == 4 and not (usable := has_unit_length(rotations)).all():
            length = np.hypot.reduce(rotations[np.argmin(usable)])
            raise table.error(np.argmin(usable), f"the quaternion has length {length:.3g}, not 1. {remedy}")
    is_euroc = table.width == 17 and columns == EUROC
    if time is not None and (is_euroc or times[0] > NANOSECONDS) and not (times > np.floor(times)).any():
        times = times if (exact := table.exact_integers(time)) is None else exact
    return Trajectory(times, poses), description


def _seconds(table: Table, column: int) -> Array | None:
    """Unix times from ISO 8601 dates, or seconds since the first midnight from times of day."""
    texts = table.texts(column)
    day = "1970-01-01T" * bool(re.match(r"\d+:", texts[0]))
    try:
        moments = [datetime.fromisoformat(day + text) for text in texts]
    except ValueError:
        warnings.warn(
            f"{table.path} has dates that are not all written as in 2024-03-12 14:05:30.25, so row numbers stand for "
            "its times. To pair its poses with others by time, rewrite them so.",
            stacklevel=4,
        )
        return None
    seconds = np.array([moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments])
    return np.unwrap(seconds, period=86_400) if day else seconds


def _layout(table: Table) -> tuple[Columns, str]:
    if table.names:
        columns = find_pose_columns(table)
        ending = table.names[columns.rotation[-1]][-1]
        if ending == "9":  # r1 to r9 may run either way, unless they lie as KITTI's do
            if (columns := columns._replace(rotation=tuple(sorted(columns.rotation)))) != KITTI:
                raise ValueError(f"{table.path} may list its matrices by rows or by columns. Name them r11 to r33.")
        elif len(columns.rotation) == 4 and ending.isdecimal():
            raise unclear_order(table, columns.rotation)
    elif table.width == 9 and table.samples[0][0].upper() == VERTEX:
        return _G2O, "g2o vertices"
    else:
        columns = find_layout(table)
    return columns, DESCRIPTIONS.get(columns, "table of poses")
