"""The mean curves of a whole study."""

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from geodesica import _progress
from geodesica.curves.alignment import align_subjects
from geodesica.curves.mean_curve import MeanCurve


def fit_families(
    families: Mapping[Any, Iterable[ArrayLike]], n_points: int = 50, *, align: bool = False
) -> dict[Any, MeanCurve]:
    """A fitted `MeanCurve(n_points, align=align)` for each named family of curves, under the same names."""
    fits = {}
    for done, (name, curves) in enumerate(families.items(), 1):
        try:
            fits[name] = MeanCurve(n_points, align=align).fit(curves)
        except ValueError as error:
            raise ValueError(f"In {name!r}: {error}") from None
        _progress.report("Matching curves", done / len(families))
    return fits


def fit_subjects(
    subjects: Iterable[Mapping[Any, ArrayLike]], n_points: int = 50, *, align: bool = False
) -> dict[Any, MeanCurve]:
    """A fitted `MeanCurve` for each name, from subjects that are dicts from names to curves.

    With `align`, the subjects are first brought together by `align_subjects`.
    """
    families: dict[Any, list[ArrayLike]] = {}
    for subject in align_subjects(subjects).subjects if align else subjects:
        for name, curve in subject.items() if isinstance(subject, Mapping) else enumerate(subject):
            families.setdefault(name, []).append(curve)
    return fit_families(families, n_points)
