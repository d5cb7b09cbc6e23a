"""Files of curves, and studies made of many."""

import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io.curve_tables import Key, read_curve_table
from geodesica.io.markups import is_markups, read_markups
from geodesica.io.spellings import composed, fold, speller
from geodesica.io.streamlines import read_tck, read_trk, read_trx
from geodesica.io.suffixes import Formats
from geodesica.io.text import suffix_of

_BUNDLES = {".trk": read_trk, ".tck": read_tck, ".trx": read_trx}
_FORMATS = Formats("Curves", (*_BUNDLES, ".mrk.json", ".fcsv"))
SUFFIXES = (*_FORMATS.suffixes, ".csv", ".tsv")
_NO_KEY = (None, None, None)

Study = dict[str, dict[str, list[Array]]]


class _File(NamedTuple):
    curves: list[Array]
    keys: list[Key]
    numbers: Sequence[int]
    """The place of each in the file, which may hold others that were left out."""


def read_curves(path: FilePath) -> list[Array]:
    """Read the streamlines of a tractogram, or other 3-D curves.

    Curves without two different points, and streamlines that are not finite, are left out with a warning.

    Args:
        path: A .trk, .tck or .trx file, Slicer's .mrk.json or .fcsv, or a text table with a point in each row and
            perhaps a column of curve ids.

    Returns:
        An array (n, 3) for each curve, in RAS where the file names a frame.
    """
    return _read(Path(path)).curves


def read_study(paths: Iterable[FilePath], *, files_are_subjects: bool = False) -> Study:
    """Read the curves of many subjects, such as their fibre bundles, from files and folders.

    A subject is named by a table's column, or else is the file's folder. A family of curves is named by a table's
    column, or else after its file. A folder of files that hold one curve each is one family, if there is no other.

    Args:
        paths: Files that `read_curves` reads, or folders, which are searched with their subfolders.
        files_are_subjects: Whether each file is a subject, whose curves are paired with the others' by name or order.

    Returns:
        Lists of curves (n, 3), as `study[subject][family]`.
    """
    files = {path: _read(path) for path in curve_files(paths)}
    folders = {path.absolute().parent for path in files}
    labels = [{fold(key[1] or key[2] or "") for key in set(file.keys)} for file in files.values()]
    if len(folders) == 1 < len(files) and len(labels[0]) > 1:  # files that name the same curves in words
        files_are_subjects |= any(name and not name.isdecimal() for name in set.intersection(*labels))
    single = len(folders) == 1 < len(files) and all(len(file.curves) == 1 for file in files.values())
    spell_subject, spell_family = speller(), speller()
    study: Study = {}
    for path, file in files.items():
        folder = path.absolute().parent
        stem = re.sub(r"(?i)(\.mrk)?\.\w+(\.gz)?$", "", composed(path.name))
        if len(folders) > 1:  # sub-01/sub-01_AF.trk and sub-02/sub-02_AF.trk are one family
            own = re.escape(composed(folder.name))
            stem = re.sub(rf"(?i)^{own}[\W_]+(?=.)|(?<=.)[\W_]+{own}$", "", stem)
        bundle = suffix_of(path) in _BUNDLES
        for curve, (subject, family, name), number in zip(*file, strict=True):
            subject = subject and spell_subject(subject)
            if files_are_subjects and subject is None:
                subject, name = str(path), "curves" if bundle or len(file.curves) == 1 else name or str(number)
            if subject is not None or (len(folders) > 1 and name and not name.isdecimal()):
                family = family or name
            family = family or ("curves" if single else stem)
            family = spell_family(family)
            study.setdefault(subject or str(folder), {}).setdefault(family, []).append(curve)
    names = [name for families in study.values() for name in families]
    counts = [len(curves) for families in study.values() for curves in families.values()]
    if 1 < len(study) == sum(counts) == len(set(names)):  # a curve each, named after its subject
        return {subject: {"curves": next(iter(families.values()))} for subject, families in study.items()}
    if len(folders) > 1 and len(set(names)) == len(names):  # folders that share no family are no subjects
        return {"": {name: curves for families in study.values() for name, curves in families.items()}}
    return study


def curve_files(paths: Iterable[FilePath]) -> list[Path]:
    """The files, with each folder replaced by the files of curves below it. A gzipped copy beside one is left out."""
    files: list[Path] = []
    for path in map(Path, paths):
        found = [path]
        if path.is_dir() and suffix_of(path) != ".trx":
            named = (file for file in path.rglob("*") if file.name.lower().removesuffix(".gz").endswith(SUFFIXES))
            single = (file for file in named if file.suffix.lower() != ".gz" or not file.with_suffix("").exists())
            below = (file for file in single if file.is_file() or suffix_of(file) == ".trx")
            found = sorted(file for file in below if not any(part[0] == "." for part in file.relative_to(path).parts))
        if not found:
            raise ValueError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}. Name the files themselves.")
        files += found
    return files


def _read(path: Path) -> _File:
    if (suffix := suffix_of(path)) in _BUNDLES:
        points, counts = _BUNDLES[suffix](path)
        keys: list[Key] = [_NO_KEY] * len(counts)
    else:
        named = _slicer_curves(path) if is_markups(path) else _table_curves(path, suffix)
        points = np.concatenate([np.empty((0, 3)), *(curve for _, curve in named)])
        keys, counts = [key for key, _ in named], np.array([len(curve) for _, curve in named], int)
    if not len(counts):
        raise ValueError(f"{path} holds no curves. Save it again with at least one.")
    stops = np.cumsum(counts)
    curves = [points[start:stop] for start, stop in zip((stops - counts).tolist(), stops.tolist(), strict=True)]
    if not (faults := _faults(points, counts, stops)):
        return _File(curves, keys, range(len(curves)))
    first = min(faults)
    name = " ".join(filter(None, keys[first]))
    example = f"curve {repr(name) if name else first} {faults[first]}"
    # Trackers and people leave stubs. A table that is half stubs has more likely been misunderstood.
    if len(faults) * (1 if suffix in _FORMATS.suffixes or suffix == ".json" else 2) >= len(curves):
        raise ValueError(
            f"{path}: {example}, and {len(faults):,} of {len(curves):,} curves are unusable. "
            "A curve needs two different points."
        )
    warnings.warn(f"{path}: left out {len(faults):,} of {len(curves):,} curves. The first: {example}.", stacklevel=3)
    kept = [k for k in range(len(curves)) if k not in faults]
    return _File([curves[k] for k in kept], [keys[k] for k in kept], kept)


def _faults(points: Array, counts: Array, stops: Array) -> dict[int, str]:
    """What is wrong with each curve that cannot be used."""
    if not len(points):
        return dict.fromkeys(range(len(counts)), "has no points")
    faults = {}
    closed = points.take(stops - counts, axis=0, mode="clip") == points.take(stops - 1, axis=0, mode="clip")
    for k in np.flatnonzero((closed[:, 0] & closed[:, 1] & closed[:, 2]) | (counts < 2)).tolist():
        curve = points[stops[k] - counts[k] : stops[k]]
        if len(curve) < 2 or (curve == curve[0]).all():
            faults[k] = ("has no points", "has one point", "repeats one point")[min(len(curve), 2)]
    if not (finite := np.isfinite(points)).all():
        owners = np.searchsorted(stops, np.flatnonzero(~finite) // 3, "right")
        faults |= dict.fromkeys(owners.tolist(), "has a point that is not finite")
    return faults


def _table_curves(path: Path, suffix: str) -> list[tuple[Key, Array]]:
    _FORMATS.refuse_mesh(path, suffix)
    try:
        return list(read_curve_table(path).items())
    except ValueError as error:
        raise _FORMATS.explain(path, error) from None


def _slicer_curves(path: Path) -> list[tuple[Key, Array]]:
    """The curves and lines of a file, or if it has none, its lists of points. A closed curve ends where it began."""
    markups = read_markups(path)
    curves = [markup for markup in markups if markup.kind in ("Curve", "ClosedCurve", "Line")]
    return [
        (_NO_KEY, np.vstack([points, points[:1]]) if kind == "ClosedCurve" and len(points) > 1 else points)
        for kind, points, _ in curves or [markup for markup in markups if markup.kind == "Fiducial"]
    ]
