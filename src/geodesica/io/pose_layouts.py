"""Which columns of a table hold a pose, where no header says. A layout counts only if the numbers bear it out."""

import math
import re
from statistics import median_low

import numpy as np

from geodesica._typing import Array
from geodesica.io.cells import names_in, split_row, to_number
from geodesica.io.pose_columns import Columns, Group, has_unit_length
from geodesica.io.table import Table
from geodesica.io.text import suffix_of
from geodesica.manifolds import from_quaternion

NANOSECONDS = 1e15  # no stamp in seconds is as large
_UNIX_NANOSECONDS = 1e17  # nor is one in microseconds
_LEAST_STEP = 1e6  # between stamps in nanoseconds that start at zero
_EXACT, _ROUNDED = 2e-3, 0.03  # the misfits that three and two decimals leave
_MOST_ROWS = 64
_FEWEST_STEPS, _MOST_STEPS = 16, 256
_LEAST_SCATTER, _STEADIER = 0.1, 4  # directions that stray by about 20°; how many times less the body's must scatter
_QUATERNION_NAME = re.compile(r"(q|quat[a-z]*)_?\d|(q|.*_)?w")
_WITH_DECIMALS = re.compile(r"\d+[.,]0+")

Row = list[float]


def _matrix(first: int, rows: int, by_columns: bool = False) -> Columns:
    """[R t] or a 4×4 matrix that starts in this column, after any time."""
    at = [[first + (4 * j + i if by_columns else 4 * i + j) for j in range(4)] for i in range(rows)]
    rotation = tuple(k for row in at[:3] for k in row[:3])
    return Columns(0 if first else None, tuple(row[3] for row in at[:3]), rotation, tuple(at[3]) if rows > 3 else ())


TUM, EUROC, KITTI = Columns(0, (1, 2, 3), (4, 5, 6, 7)), Columns(0, (1, 2, 3), (5, 6, 7, 4)), _matrix(0, 3)
_LAYOUTS = {
    8: {TUM: "TUM trajectory"},
    12: {KITTI: "KITTI trajectory"},
    13: {_matrix(1, 3): "KITTI-360 trajectory"},
    16: {_matrix(0, 4): "4x4 matrices", _matrix(0, 4, True): "4x4 matrices, column by column"},
    17: {
        _matrix(1, 4): "4x4 matrices",
        _matrix(1, 4, True): "4x4 matrices, column by column",
        EUROC: "EuRoC trajectory",
    },
}
DESCRIPTIONS = {columns: name for layouts in _LAYOUTS.values() for columns, name in layouts.items()}


def find_layout(table: Table) -> Columns:
    """That of a table without a header."""
    layouts = list(_LAYOUTS.get(table.width, ()))
    rows = [_numbers(row, table) for row in table.samples]
    fitting = [columns for columns in layouts for row in rows if _fit(columns, row) < _EXACT]
    is_plain = len(fitting) == len(rows) and fitting[0] is fitting[-1]
    columns = fitting[0] if is_plain else _best_layout(table, layouts)
    if len(columns.rotation) == 4 and not _is_order_known(table, columns, rows):
        raise unclear_order(table, columns.rotation)
    return columns


def unclear_order(table: Table, quaternion: Group) -> ValueError:
    return ValueError(
        f"{table.path} does not make clear where the quaternion's w is: TUM has it last, and EuRoC first. See which "
        f"its program writes, and name all columns in a header. Columns {min(quaternion) + 1} to "
        f"{max(quaternion) + 1} are qx qy qz qw if w is last, and else qw qx qy qz."
    )


def check_heading(table: Table, values: Array) -> None:
    """Refuse rows x y z qx qy qz qw that were taken for TUM's, if their motion shows that w comes first.

    Cars, robots and most cameras keep moving along one axis of their own while they turn. The wrong order of the
    quaternion swaps the parts of the body and the world, so the steps then scatter in the body as well.
    """
    if len(values) < _FEWEST_STEPS or suffix_of(table.path) == ".tum":
        return
    span = len(values) // _MOST_STEPS // 2 + 1
    rows = values[: -2 * span : 2 * span], values[span : -span : 2 * span], values[2 * span :: 2 * span]
    with np.errstate(all="ignore"):
        steps, quaternions = rows[2][:, :3] - rows[0][:, :3], rows[1][:, 3:7]
        lengths = np.linalg.norm(steps, axis=1)
        usable = (lengths > 0) & np.isfinite(lengths) & has_unit_length(quaternions)
    if 2 * usable.sum() < _FEWEST_STEPS:
        return
    # Short steps are mostly noise, and a few jumps must not outweigh the rest.
    steps = steps[usable] / np.maximum(lengths[usable], np.median(lengths[usable]))[:, None]
    orders = from_quaternion(quaternions[usable][:, [[0, 1, 2, 3], [1, 2, 3, 0]]])
    views = np.stack([steps, *np.einsum("noij,ni->onj", orders, steps)])
    world, w_last, w_first = 1 - np.linalg.eigvalsh(views.mT @ views)[:, -1] / np.square(steps).sum()
    if min(world, w_last) > max(_STEADIER * w_first, _LEAST_SCATTER):
        raise ValueError(
            f"{table.path} has TUM's 8 columns, but its path follows its heading only if the quaternion's w is first, "
            "and TUM has it last. Name the columns in a header: time x y z qw qx qy qz if w is first, and else "
            "time x y z qx qy qz qw."
        )


def _best_layout(table: Table, layouts: list[Columns]) -> Columns:
    texts = table.rows.texts[:: len(table) // _MOST_ROWS + 1]
    rows = [_numbers(split_row(text, table.separator), table) for text in texts]
    # A few damaged rows must not hide the layout. They are named, or skipped, later.
    votes = {columns: sum(_fit(columns, row) < _ROUNDED for row in rows) for columns in layouts}
    best = max(votes, key=votes.__getitem__, default=None)
    if best and votes[best] and len(best.rotation) == 9:
        return best
    runs = (tuple(range(first, first + size)) for size in (9, 4) for first in range(table.width - size + 1))
    misfits = {run: _usual_misfit(run, rows) for run in runs}
    least = min(misfits.values(), default=math.inf)
    found = [run for run, misfit in misfits.items() if misfit < min(max(10 * least, _EXACT / 10), _ROUNDED)]
    usual = TUM.rotation  # EuRoC's quaternion lies there too
    if table.width == 8 and (usual in found or not found):
        return TUM
    if table.width == 17 and usual in found:
        return EUROC
    table.numbers(
        [k for k in range(table.width) if k not in table.text_columns] or [0], gaps=bool(found)
    )  # a nearer cause
    evidence = ""
    found = [run for run in found if len(run) == 9 or any([row[k] for k in run] != [0, 0, 0, 1] for row in rows)]
    if len(found) == 1 or (found and len(found[0]) == 9):
        kind = "a unit quaternion" if len(found[0]) == 4 else "a rotation matrix"
        evidence = f" Columns {found[0][0] + 1} to {found[0][-1] + 1} could be {kind}."
    raise table.error(
        0,
        f"its {table.width} values fit no known layout. TUM has 8 (time x y z qx qy qz qw), KITTI 12 ([R t] by rows), "
        f"a 4x4 matrix 16, either matrix one more after a time, and EuRoC 17.{evidence} Name the columns in a header, "
        "from: time, x, y, z, and qx, qy, qz, qw or r11 to r33.",
    )


def _is_order_known(table: Table, columns: Columns, samples: list[Row]) -> bool:
    """No number tells w from x, so the file must look like one of its format in other ways."""
    names = (name for title in table.titles for names in names_in(title) if len(names) >= 8 for name in names)
    if columns == TUM and any(map(_QUATERNION_NAME.fullmatch, names)):
        return False
    stamps = [row[0] for row in samples if math.isfinite(row[0])]
    if not stamps:
        return True  # the rows will be refused for that
    if suffix_of(table.path) == ".tum":  # as evo names them
        return columns == TUM
    # Odometry starts at the identity, and hardly ever at a half turn that the other order would make the identity.
    other = EUROC if columns == TUM else TUM
    if [abs(samples[0][k]) for k in other.position + other.rotation] == [0, 0, 0, 0, 0, 0, 1]:
        return False
    # ORB-SLAM3 prints nanoseconds with decimals, between blanks. Whole ones may as well be EuRoC's first columns.
    is_orb_slam = table.separator is None and bool(_WITH_DECIMALS.fullmatch(table.samples[0][0]))
    if columns == TUM:
        return stamps[0] < NANOSECONDS or is_orb_slam
    least_span = _LEAST_STEP * max(len(table) - 1, 1)
    return not is_orb_slam and (stamps[0] > _UNIX_NANOSECONDS or stamps[-1] - stamps[0] >= least_span)


def _numbers(cells: list[str], table: Table) -> Row:
    """With NaN for what is missing, or no number."""
    try:
        row = list(map(float, cells))
    except ValueError:
        row = [math.nan if number is None else number for number in map(to_number, cells)]
    return row + [math.nan] * (table.width - len(row))


def _fit(columns: Columns, row: Row) -> float:
    if columns.last_row:
        a, b, c, corner = columns.last_row
        if not math.hypot(row[a], row[b], row[c], row[corner] - 1) < _EXACT:
            return math.inf
    return _misfit(columns.rotation, row)


def _usual_misfit(run: Group, rows: list[Row]) -> float:
    """That of the better half of the rows."""
    return median_low([misfit for row in rows if math.isfinite(misfit := _misfit(run, row))] or [math.inf])


def _misfit(rotation: Group, row: Row) -> float:
    """How far these columns are from a unit quaternion, or from an orthogonal matrix."""
    if len(rotation) == 4:
        return abs(math.hypot(*[row[k] for k in rotation]) - 1)
    a, b, c, d, e, f, g, h, i = [row[k] for k in rotation]
    lengths = a * a + b * b + c * c - 1, d * d + e * e + f * f - 1, g * g + h * h + i * i - 1
    return math.hypot(*lengths, a * d + b * e + c * f, a * g + b * h + c * i, d * g + e * h + f * i) / 2
