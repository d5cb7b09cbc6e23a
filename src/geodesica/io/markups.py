"""3D Slicer's markups, .mrk.json and .fcsv, in RAS millimetres."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.point_tables import LPS_TO_RAS, coordinates, separator_of, split_rows
from geodesica.io.table import Line, _is_comment, read_lines
from geodesica.manifolds.arrays import as_finite

_FRAMES = {"RAS": np.ones(3), "0": np.ones(3), "LPS": LPS_TO_RAS, "1": LPS_TO_RAS}
_MILLIMETRES = {"mm": 1.0, "um": 1e-3}
_SETTING = re.compile(r'(?i)[\s"]*#\s*(markups fiducial file version|coordinatesystem|columns)\s*=(.*)')
_STATUS = re.compile(r",\d,\d")
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_OLD_COLUMNS = "label,x,y,z,sel,vis"


class Markup(NamedTuple):
    kind: str
    """Slicer's type: "Fiducial", "Curve", "ClosedCurve", "Line" and so on. An .fcsv file always gives the first."""
    points: Array
    """The control points that have been placed, (N, 3)."""
    labels: list[str]


def read_markups(path: Path) -> list[Markup]:
    """Every markup of a file. An .fcsv file holds one."""
    return [_read_fcsv(path)] if path.suffix.lower() == ".fcsv" else _read_json(path)


def _read_json(path: Path) -> list[Markup]:
    text = "\n".join(text for _, text in read_lines(path))
    try:
        return [_markup(markup, path) for markup in json.loads(text)["markups"]]
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({getattr(error, 'msg', error)}). Save it again.") from None
    except (KeyError, TypeError, AttributeError, OverflowError):
        raise ValueError(
            f"{path} is not a Slicer markups file. Expected a list 'markups', whose 'controlPoints' have a 'position'."
        ) from None


def _markup(markup: dict[str, Any], path: Path) -> Markup:
    placed = [point for point in markup.get("controlPoints", []) if point.get("positionStatus", "defined") == "defined"]
    unit = markup.get("coordinateUnits", "mm")
    unit = unit[0] if isinstance(unit, list) and unit else unit  # a coded entry: value, scheme, meaning
    if unit not in _MILLIMETRES:
        raise ValueError(f"{path} has coordinates in {unit!r}. Save it in mm or um.")
    positions = [point["position"] for point in placed] or np.empty((0, 3))
    points = as_finite(positions, f"the control points of {path}", (3,))
    if points.shape != (len(placed), 3):
        raise ValueError(f"{path}: each control point needs a position of three numbers.")
    factors = _signs(markup.get("coordinateSystem", "LPS"), path) * _MILLIMETRES[unit]
    return Markup(str(markup.get("type", "Fiducial")), points * factors, [str(p.get("label", "")) for p in placed])


def _read_fcsv(path: Path) -> Markup:
    lines = read_lines(path)
    found = [(k, match) for k, (_, text) in enumerate(lines) if (match := _SETTING.match(text))]
    settings = {match[1].lower(): match[2].strip(' \t\r,;|"') for _, match in found}
    body: list[Line] = []
    for number, text in lines[found[0][0] if found else 0 :]:
        if body and _STATUS.fullmatch(text):  # some files have a stray carriage return before these two columns
            body[-1] = body[-1][0], body[-1][1] + text
        elif not _is_comment(text):
            body.append((number, text))
    separator = separator_of(body[0][1]) if body else ","
    rows = split_rows(body, separator, path)
    modern = "markups fiducial file version" in settings or (bool(rows) and len(rows[0]) > 11)
    names = re.findall(r"\w+", settings.get("columns", _COLUMNS if modern else _OLD_COLUMNS).lower())
    if not {"x", "y", "z"} <= set(names):
        raise ValueError(f"{path}: its columns do not include x, y and z. Correct the line '# columns = {_COLUMNS}'.")
    if len(names) == 14:  # Slicer 5 appends the position's status to the named columns; 2 stands for placed
        kept = [k for k, row in enumerate(rows) if len(row) != 16 or row[14] not in ("0", "1", "3")]
        body, rows = [body[k] for k in kept], [rows[k] for k in kept]
    points = coordinates(body, rows, [names.index(axis) for axis in "xyz"], path)
    column = names.index("label") if "label" in names else 0
    signs = _signs(settings.get("coordinatesystem", "LPS" if modern else "RAS"), path)
    return Markup("Fiducial", points * signs, ["".join(row[column : column + 1]) for row in rows])


def _signs(frame: object, path: Path) -> Array:
    if (name := str(frame).upper()) not in _FRAMES:
        raise ValueError(f"{path} has the coordinate system {frame!r}. Save it from Slicer in RAS or LPS.")
    return _FRAMES[name]
