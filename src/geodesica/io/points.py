"""Landmarks and clouds of points."""

import warnings
from pathlib import Path

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io import proteins
from geodesica.io.markups import is_markups, read_markups
from geodesica.io.pcd import read_pcd
from geodesica.io.ply import read_ply
from geodesica.io.point_tables import CLOUDS, Landmarks, parse_landmarks, read_point_table
from geodesica.io.spellings import composed
from geodesica.io.suffixes import Formats
from geodesica.io.text import suffix_of

_READERS = {".ply": read_ply, ".pcd": read_pcd}
_FORMATS = Formats("Points", (*_READERS, *proteins.SUFFIXES, ".fcsv", ".mrk.json"))


def read_points(path: FilePath) -> Array:
    """Read a point cloud, landmarks or the vertices of a mesh.

    Points of a cloud that are not finite are left out, and a warning counts them.

    Args:
        path: A PLY or PCD file, Slicer's .fcsv or .mrk.json, a text table, or a PDB or mmCIF file, whose α-carbons are
            read.

    Returns:
        (N, 3), in the file's unit, and in RAS where the file names a frame.
    """
    points, _, kept = _read(Path(path))
    return points if kept is None else points[kept]


def read_landmarks(path: FilePath) -> Landmarks:
    """Read landmarks (fiducials) with their labels.

    Args:
        path: Any file that `read_points` reads.

    Returns:
        The points (N, 3), and their labels if the file has any. Where points without labels were left out, the others
            are labelled by their numbers in the file, from 1.

    Examples:
        >>> import numpy as np
        >>> from geodesica.io import read_landmarks
        >>> np.savetxt("marks.csv", ["label,x,y,z", "AC,0,2,-4", "PC,0,-24,-2"], "%s")
        >>> points, labels = read_landmarks("marks.csv")
        >>> labels, points.shape
        (['AC', 'PC'], (2, 3))
    """
    (points, labels), kept = read_all_landmarks(Path(path))
    if kept is not None:
        return Landmarks(points[kept], [labels[k] if labels else str(k + 1) for k in kept.tolist()])
    return Landmarks(points, labels)


def read_all_landmarks(path: Path) -> tuple[Landmarks, Array | None]:
    """Each in its row, and the indices of the finite ones unless all are."""
    points, labels, kept = _read(path)
    return Landmarks(points, labels if not labels or "".join(labels).isascii() else list(map(composed, labels))), kept


def _read(path: Path) -> tuple[Array, list[str] | None, Array | None]:
    """All points, their labels, and the indices of the finite ones unless all are."""
    suffix = suffix_of(path)
    if suffix in proteins.SUFFIXES:
        return *proteins.read_alpha_carbons(path), None
    if suffix in _READERS:
        points, labels = _READERS[suffix](path), None
    elif is_markups(path):
        return *_read_slicer(path), None
    else:
        _FORMATS.refuse_mesh(path, suffix)
        try:
            points, labels = parse_landmarks(read_point_table(path), cloud=suffix in CLOUDS)
        except ValueError as error:
            raise _FORMATS.explain(path, error) from None
    if (finite := np.isfinite(points)).all():
        return points, labels, None
    kept = np.flatnonzero(finite.all(axis=1))
    if not len(kept):
        raise ValueError(f"{path}: none of its {len(points):,} points is finite. Export it again.")
    warnings.warn(
        f"{path}: left out {len(points) - len(kept):,} of {len(points):,} points that are not finite.", stacklevel=3
    )
    return points, labels, kept


def _read_slicer(path: Path) -> Landmarks:
    markups = read_markups(path)
    labels = [label for markup in markups for label in markup.labels]
    if not labels:
        raise ValueError(f"{path} holds no points that have been placed. Save it again with at least one.")
    return Landmarks(np.concatenate([markup.points for markup in markups]), labels if any(labels) else None)
