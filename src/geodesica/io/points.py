"""Landmarks and clouds of points."""

import re
import warnings
from pathlib import Path

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io import proteins
from geodesica.io.extras import formats_extra
from geodesica.io.markups import read_markups
from geodesica.io.point_tables import LPS_TO_RAS, Landmarks, parse_landmarks, read_point_table
from geodesica.manifolds.arrays import as_finite

_MAX_HEADER = 2**20


def read_points(path: FilePath) -> Array:
    """Points (N, 3), in RAS where the file names a frame.

    From Slicer's .fcsv and .mrk.json, the vertices of a PLY file, the α-carbons of a PDB file, or a text table.
    """
    return read_landmarks(path).points


def read_landmarks(path: FilePath) -> Landmarks:
    """The `points` of `read_points`, and their `labels` if the file has any."""
    file = Path(path)
    suffix = file.suffix.lower()
    if suffix == ".ply":
        return Landmarks(_read_ply(file), None)
    if suffix in proteins.SUFFIXES:
        return proteins.read_alpha_carbons(file)
    if suffix not in (".fcsv", ".json"):
        return parse_landmarks(read_point_table(file))
    markups = read_markups(file)
    labels = [label for markup in markups for label in markup.labels]
    if not labels:
        raise ValueError(f"{file} holds no points that have been placed. Save it again with at least one.")
    return Landmarks(np.concatenate([markup.points for markup in markups]), labels if any(labels) else None)


def _read_ply(path: Path) -> Array:
    ply = formats_extra("trimesh.exchange.ply", path)
    with path.open("rb") as file:
        header, ended, _ = file.read(_MAX_HEADER).partition(b"end_header")
        counts = {name: int(count) for name, count in re.findall(rb"(?m)^element\s+(\w+)\s+(\d{1,30})", header)}
        if not ended or not counts.get(b"vertex"):
            raise ValueError(f"{path} is not a PLY file with vertices. Expected 'element vertex' before 'end_header'.")
        cut_short = f"{path} is damaged or cut short: it should hold {counts[b'vertex']} vertices. Export it again."
        if sum(counts.values()) > path.stat().st_size:
            raise ValueError(cut_short)
        file.seek(0)
        try:
            with warnings.catch_warnings(action="ignore"):
                vertices = np.asarray(ply.load_ply(file, fix_texture=False, skip_materials=True)["vertices"], float)
        except Exception as error:  # trimesh raises many kinds on a damaged file
            raise ValueError(cut_short) from error
    if vertices.shape != (counts[b"vertex"], 3):
        raise ValueError(cut_short)
    points = as_finite(vertices, str(path), (3,))
    return points * LPS_TO_RAS if b"SPACE=LPS" in header else points
