"""The variability of families of curves."""

from geodesica.curves.alignment import Alignment, align_subjects
from geodesica.curves.compression import Compression, compress
from geodesica.curves.families import fit_families, fit_subjects
from geodesica.curves.mean_curve import MeanCurve
from geodesica.curves.symmetry import asymmetry
from geodesica.curves.volume import HeldOut, extrapolate_curves, grid_around, leave_one_curve_out

__all__ = [
    "Alignment",
    "Compression",
    "HeldOut",
    "MeanCurve",
    "align_subjects",
    "asymmetry",
    "compress",
    "extrapolate_curves",
    "fit_families",
    "fit_subjects",
    "grid_around",
    "leave_one_curve_out",
]
