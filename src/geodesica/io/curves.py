"""Files of curves, and studies made of many."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io.curve_tables import Key, read_curve_table
from geodesica.io.markups import is_markups, read_markups
from geodesica.io.streamlines import read_tck, read_trk

SUFFIXES = (".trk", ".tck", ".mrk.json", ".fcsv", ".csv", ".tsv")
_NO_KEY = (None, None, None)

Study = dict[str, dict[str, list[Array]]]


class _File(NamedTuple):
    curves: list[Array]
    keys: list[Key]


def read_curves(path: FilePath) -> list[Array]:
    """Each curve of a file as an array (n, 3), in RAS where the file names a frame.

    From .trk, .tck, Slicer's .mrk.json and .fcsv, or a text table with a point in each row and perhaps a column of
    curve ids. An empty or one-point curve is an error.
    """
    return _read(Path(path)).curves


def read_study(paths: Iterable[FilePath], *, files_are_subjects: bool = False) -> Study:
    """The curves of files and folders, by subject and then by the name of their family.

    A subject is named by a table's column, or else is the file's folder. A family is named by a table's column, or
    else after its file. A folder of files that hold one curve each is one family, if there is no other folder.
    With `files_are_subjects` each file is a subject, and its curves are paired with the others' by name or by order.
    """
    files = {path: _read(path) for path in curve_files(paths)}
    folders = {path.absolute().parent for path in files}
    labels = [{key[1] or key[2] for key in file.keys} for file in files.values()]
    if len(folders) == 1 < len(files) and len(labels[0]) > 1:  # files that name the same curves in words
        files_are_subjects |= any(name and not name.isdecimal() for name in set.intersection(*labels))
    single = len(folders) == 1 < len(files) and all(len(file.curves) == 1 for file in files.values())
    study: Study = {}
    for path, file in files.items():
        folder = path.absolute().parent
        stem = re.sub(r"(?i)(\.mrk)?\.\w+$", "", path.name)
        if len(folders) > 1:  # sub-01/sub-01_AF.trk and sub-02/sub-02_AF.trk are one family
            stem = re.sub(rf"^{re.escape(folder.name)}[\W_]+(?=.)|(?<=.)[\W_]+{re.escape(folder.name)}$", "", stem)
        bundle = path.suffix.lower() in (".trk", ".tck")
        for number, (curve, (subject, family, name)) in enumerate(zip(*file, strict=True)):
            if files_are_subjects and subject is None:
                subject, name = str(path), "curves" if bundle or len(file.curves) == 1 else name or str(number)
            if subject is not None or (len(folders) > 1 and name and not name.isdecimal()):
                family = family or name
            family = family or ("curves" if single else stem)
            study.setdefault(subject or str(folder), {}).setdefault(family, []).append(curve)
    names = [name for families in study.values() for name in families]
    counts = [len(curves) for families in study.values() for curves in families.values()]
    if 1 < len(study) == sum(counts) == len(set(names)):  # a curve each, named after its subject
        return {subject: {"curves": next(iter(families.values()))} for subject, families in study.items()}
    if len(folders) > 1 and len(set(names)) == len(names):  # folders that share no family are no subjects
        return {"": {name: curves for families in study.values() for name, curves in families.items()}}
    return study


def curve_files(paths: Iterable[FilePath]) -> list[Path]:
    """The files, with each folder replaced by the files of curves anywhere below it."""
    files: list[Path] = []
    for path in map(Path, paths):
        found = [path]
        if path.is_dir():
            below = (file for file in path.rglob("*") if file.name.lower().endswith(SUFFIXES) and file.is_file())
            found = sorted(file for file in below if not any(part[0] == "." for part in file.relative_to(path).parts))
        if not found:
            raise ValueError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}. Name the files themselves.")
        files += found
    return files


def _read(path: Path) -> _File:
    suffix = path.suffix.lower()
    if suffix in (".trk", ".tck"):
        points, counts = read_trk(path) if suffix == ".trk" else read_tck(path)
        keys: list[Key] = [_NO_KEY] * len(counts)
    else:
        named = _slicer_curves(path) if is_markups(path) else list(read_curve_table(path).items())
        points = np.concatenate([np.empty((0, 3)), *(curve for _, curve in named)])
        keys, counts = [key for key, _ in named], np.array([len(curve) for _, curve in named], int)
    if not len(counts):
        raise ValueError(f"{path} holds no curves. Save it again with at least one.")
    stops = np.cumsum(counts)
    if counts.min() < 2:
        k = int(np.argmin(counts >= 2))
        name = " ".join(filter(None, keys[k]))
        raise ValueError(
            f"{path}: curve {repr(name) if name else k} has {'one point' if counts[k] else 'no points'}, "
            "but a curve needs two different ones. Leave it out."
        )
    if not (finite := np.isfinite(points)).all():
        k = int(np.searchsorted(stops, np.argmin(finite) // 3, "right"))
        raise ValueError(f"{path}: curve {k} has a point that is not finite. Leave it out.")
    return _File(
        [points[start:stop] for start, stop in zip((stops - counts).tolist(), stops.tolist(), strict=True)], keys
    )


def _slicer_curves(path: Path) -> list[tuple[Key, Array]]:
    """The curves and lines of a file, or if it has none, its lists of points. A closed curve ends where it began."""
    markups = read_markups(path)
    curves = [markup for markup in markups if markup.kind in ("Curve", "ClosedCurve", "Line")]
    return [
        (_NO_KEY, np.vstack([points, points[:1]]) if kind == "ClosedCurve" and len(points) > 1 else points)
        for kind, points, _ in curves or [markup for markup in markups if markup.kind == "Fiducial"]
    ]
