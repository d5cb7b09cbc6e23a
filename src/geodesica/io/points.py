"""Landmarks and clouds of points."""

from pathlib import Path

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io import proteins
from geodesica.io.markups import is_markups, read_markups
from geodesica.io.ply import read_ply
from geodesica.io.point_tables import Landmarks, parse_landmarks, read_point_table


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
        return Landmarks(read_ply(file), None)
    if suffix in proteins.SUFFIXES:
        return proteins.read_alpha_carbons(file)
    if not is_markups(file):
        return parse_landmarks(read_point_table(file))
    markups = read_markups(file)
    labels = [label for markup in markups for label in markup.labels]
    if not labels:
        raise ValueError(f"{file} holds no points that have been placed. Save it again with at least one.")
    return Landmarks(np.concatenate([markup.points for markup in markups]), labels if any(labels) else None)
