"""The vertices of PLY files."""

import re
import warnings
from pathlib import Path

import numpy as np

from geodesica._typing import Array
from geodesica.io.extras import formats_extra
from geodesica.io.point_tables import LPS_TO_RAS
from geodesica.io.table import Table
from geodesica.io.text import read_lines
from geodesica.manifolds.arrays import as_finite

_MAX_HEADER = 2**20
_PROPERTY = re.compile(r"(?m)^property[ \t]+\w+[ \t]+(\w+)")


def read_ply(path: Path) -> Array:
    with path.open("rb") as file:
        head, ended, _ = file.read(_MAX_HEADER).partition(b"end_header")
    header = head.decode("latin-1")
    start, *elements = re.split(r"(?m)^element\s+(\w+)\s+(\d{1,30})", header)
    counts = dict(zip(elements[::3], map(int, elements[1::3]), strict=True))
    if not ended or not counts.get("vertex"):
        raise ValueError(f"{path} is not a PLY file with vertices. Expected 'element vertex' before 'end_header'.")
    points, names = None, _PROPERTY.findall(elements[2])
    is_table = "format ascii" in start and elements[0] == "vertex" and "property list" not in elements[2]
    if sum(counts.values()) <= path.stat().st_size:
        points = _read_table(path, counts, names) if is_table and {*"xyz"} <= {*names} else _read_mesh(path)
    if points is None or points.shape != (counts["vertex"], 3):
        raise ValueError(
            f"{path} is damaged or cut short: it should hold {counts['vertex']} vertices. Export it again."
        )
    points = as_finite(points, str(path), (3,))
    return points * LPS_TO_RAS if "SPACE=LPS" in header else points


def _read_table(path: Path, counts: dict[str, int], names: list[str]) -> Array | None:
    """Text with the vertices first. trimesh would parse the faces too, and one line at a time."""
    lines = read_lines(path)
    body = lines[1 + next(k for k, text in enumerate(lines.texts) if "end_header" in text) :]
    if len(body) < sum(counts.values()):
        return None
    return Table(path, body[: counts["vertex"]], None, names).numbers([names.index(axis) for axis in "xyz"])


def _read_mesh(path: Path) -> Array | None:
    ply = formats_extra("trimesh.exchange.ply", path)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            return np.asarray(ply.load_ply(file, fix_texture=False, skip_materials=True)["vertices"], float)
        except Exception:  # trimesh raises many kinds on a damaged file
            return None
