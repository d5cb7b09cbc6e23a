"""3D Slicer's markups, .mrk.json and .fcsv, in RAS millimetres."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.cells import is_comment, likeliest_mark, split_row
from geodesica.io.point_tables import LPS_TO_RAS, parse_landmarks, placed
from geodesica.io.table import Table
from geodesica.io.text import PADDING, Lines, read_lines, read_start, read_text, suffix_of
from geodesica.manifolds.arrays import as_finite

_FRAMES = {"RAS": np.ones(3), "0": np.ones(3), "LPS": LPS_TO_RAS, "1": LPS_TO_RAS}
_MILLIMETRES = {"mm": 1.0, "um": 1e-3}
_SETTING = re.compile(r'(?i)[\s"]*#[\s"]*(markups fiducial file version|coordinatesystem|columns)\s*=(.*)')
_SLICER = re.compile(r'(?i)"?# Markups fiducial file version')
_STATUS = re.compile(r",\d,\d")
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_OLD_COLUMNS = "label,x,y,z,sel,vis"


class Markup(NamedTuple):
    kind: str
    """Slicer's type: "Fiducial", "Curve", "ClosedCurve", "Line" and so on. An .fcsv file always gives the first."""
    points: Array
    """The control points that have been placed, (N, 3)."""
    labels: list[str]


def is_markups(path: Path) -> bool:
    """A spreadsheet saves an .fcsv file as .csv, and it still names its coordinate system."""
    if suffix_of(path) in (".fcsv", ".json"):
        return True
    start = read_start(path, 4096).decode("utf-8-sig", "replace")
    return any(_SLICER.match(line) for line in start.splitlines())


def read_markups(path: Path) -> list[Markup]:
    """Every markup of a file. An .fcsv file holds one."""
    return _read_json(path) if suffix_of(path) == ".json" else [_read_fcsv(path)]


def _read_json(path: Path) -> list[Markup]:
    text = read_text(path)
    try:
        return [_markup(markup, path) for markup in json.loads(text)["markups"]]
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error}). Save it again.") from None
    except (KeyError, TypeError, AttributeError, OverflowError):
        raise ValueError(
            f"{path} is not a Slicer markups file. Expected a list 'markups', whose 'controlPoints' have a 'position'."
        ) from None


def _markup(markup: dict[str, Any], path: Path) -> Markup:
    controls = markup.get("controlPoints", [])
    states = [point.get("positionStatus", "defined").strip().lower() for point in controls]
    if unknown := set(states) - {"defined", "undefined", "preview", "missing"}:
        raise ValueError(f"{path} has the positionStatus {min(unknown)[:40]!r}. Write 'defined' for a placed point.")
    defined = [point for point, state in zip(controls, states, strict=True) if state == "defined"]
    unit = markup.get("coordinateUnits", "mm")
    unit = unit[0] if isinstance(unit, list) and unit else unit  # a coded entry: value, scheme, meaning
    if unit not in _MILLIMETRES:
        raise ValueError(f"{path} has coordinates in {unit!r}. Save it in mm or um.")
    positions = [point["position"] for point in defined] or np.empty((0, 3))
    points = as_finite(positions, f"the control points of {path}", (3,))
    if points.shape != (len(defined), 3):
        raise ValueError(f"{path}: each control point needs a position of three numbers.")
    factors = _signs(markup.get("coordinateSystem", "LPS"), path) * _MILLIMETRES[unit]
    return Markup(str(markup.get("type", "Fiducial")), points * factors, [str(p.get("label") or "") for p in defined])


def _read_fcsv(path: Path) -> Markup:
    lines = read_lines(path)
    found = [(k, match) for k, text in enumerate(lines.texts) if "=" in text and (match := _SETTING.match(text))]
    settings = {match[1].lower(): match[2].strip(PADDING) for _, match in found}
    rows = _rows(lines[found[0][0] if found else 0 :], path)
    separator = likeliest_mark(rows.texts[0])
    modern = "markups fiducial file version" in settings or len(split_row(rows.texts[0], separator)) > 11
    signs = _signs(settings.get("coordinatesystem", "LPS" if modern else "RAS"), path)
    names = re.findall(r"\w+", settings.get("columns", _COLUMNS if modern else _OLD_COLUMNS).lower())
    if not {"x", "y", "z"} <= set(names):
        raise ValueError(f"{path}: its columns do not include x, y and z. Correct the line '# columns = {_COLUMNS}'.")
    table = Table(path, rows, separator, names)
    if len(names) == 14 and any(text.count(separator or " ") > 13 for text in rows.texts):
        # Slicer 5 appends two columns. A status of 2 stands for placed.
        cells = (split_row(text, separator) for text in rows.texts)
        flags = [len(row) != 16 or row[14] not in ("0", "1", "3") for row in cells]
        table = placed(replace(table, names=[*names, "status", "automatic"]), flags)
    points, labels = parse_landmarks(table)
    return Markup("Fiducial", points * signs, labels or [""] * len(points))


def _rows(lines: Lines, path: Path) -> Lines:
    """Some files have a stray carriage return before the last two columns."""
    texts: list[str] = []
    kept = []
    for text in lines.texts:
        stray = bool(texts) and text[0] == "," and _STATUS.fullmatch(text)
        kept.append(not stray and not is_comment(text))
        if stray:
            texts[-1] += text
        elif kept[-1]:
            texts.append(text)
    if not texts:
        raise ValueError(f"{path} holds no points. Save it again with at least one.")
    return Lines(texts, lines.where(kept).numbers)


def _signs(frame: object, path: Path) -> Array:
    if (name := str(frame).upper()) not in _FRAMES:
        raise ValueError(f"{path} has the coordinate system {frame!r}. Save it from Slicer in RAS or LPS.")
    return _FRAMES[name]
