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
    """Fit a `MeanCurve` to each of several named families of curves, such as bundles of streamlines.

    Args:
        families: For each name, its curves, each of shape (n, 3).
        n_points: The number of points on each mean curve.
        align: First move each curve rigidly onto the others of its family.

    Returns:
        A fitted `MeanCurve` for each name.
    """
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
    """Fit a `MeanCurve` across subjects to each named curve, such as each sulcal line.

    Args:
        subjects: For each subject, a dict from names to curves (n, 3). A subject may lack some.
        n_points: The number of points on each mean curve.
        align: First bring the subjects together with `align_subjects`.

    Returns:
        A fitted `MeanCurve` for each name.

    References:
        Fillard, Arsigny, Pennec, Thompson and Ayache (2005). Extrapolation of sparse tensor fields: application to the
        modeling of brain variability. Information Processing in Medical Imaging.
    """
    families: dict[Any, list[ArrayLike]] = {}
    for subject in align_subjects(subjects).subjects if align else subjects:
        for name, curve in subject.items() if isinstance(subject, Mapping) else enumerate(subject):
            families.setdefault(name, []).append(curve)
    return fit_families(families, n_points)
