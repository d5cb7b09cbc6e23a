"""Mean curves, compression and files of streamlines, on simulated curves, beside DIPY and nibabel."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from dipy.tracking.streamline import orient_by_streamline, set_number_of_points
from scipy.spatial import KDTree
from timing import duration, race, seconds, table

from geodesica.curves import MeanCurve, align_subjects, compress, extrapolate_curves, fit_families, leave_one_curve_out
from geodesica.io import read_curves
from geodesica.manifolds import SO3, SPD
from geodesica.metrics import AffineInvariant

INSTANCES = 80
DEVIATIONS = np.array([2.0, 2.0, 3.0])
METRIC = AffineInvariant(SPD(3))

Shape = Callable[[np.ndarray], np.ndarray]


def arc(t: np.ndarray, turn: float = np.pi) -> np.ndarray:
    return 40 * np.column_stack([np.cos(turn * t), np.sin(turn * t), 0 * t])


def hairpin(t: np.ndarray) -> np.ndarray:
    along = t * (80 + 4 * np.pi) - 40
    angle = np.clip(along / 4, 0, np.pi)
    return np.column_stack([4 * np.cos(angle), 4 * np.sin(angle) - abs(along - 4 * angle), 0 * t])


def simulate(
    rng: np.random.Generator, shape: Shape = arc, cut: float = 0, noise: float = 0, wiggle: float = 0
) -> list[np.ndarray]:
    """Unevenly sampled copies that run either way, under shifts of exactly zero mean and DEVIATIONS."""
    draws = rng.normal(size=(INSTANCES, 3))
    curves = []
    for shift in np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(INSTANCES - 1) * DEVIATIONS:
        first, last = cut * rng.random(2)
        t = first + (1 - first - last) * np.linspace(0, 1, 600 if wiggle else rng.integers(60, 140)) ** rng.uniform(
            1, 1.5
        )
        curve = shape(t) + shift + noise * rng.normal(size=(len(t), 3))
        if wiggle and rng.random() < 0.5:
            curve[:, 2] += wiggle * np.sin(200 * t + rng.uniform(0, 7)) * np.sin(np.pi * np.minimum(2 * t, 1))
        curves.append(curve[:: rng.choice([1, -1])])
    return curves


def by_length(curves: list[np.ndarray], n_points: int) -> np.ndarray:
    return np.array(set_number_of_points(orient_by_streamline(curves, curves[0]), n_points))


def errors(shape: Shape, fit: MeanCurve | np.ndarray) -> tuple[float, float, float]:
    """Of the mean and of the spread across the curve, at worst, and the RMS displacement of the matches along it."""
    matched, mean = (fit.matched_, fit.mean_) if isinstance(fit, MeanCurve) else (fit, fit.mean(axis=0))
    dense = shape(np.linspace(0, 1, 10_001))
    distances, nearest = KDTree(dense).query(mean)
    tangents = np.gradient(dense, axis=0)[nearest]
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    along = np.einsum("nki,ki->nk", matched - mean, tangents)
    across = matched.var(axis=0, ddof=1).sum(axis=1) - along.var(axis=0, ddof=1)
    if isinstance(fit, MeanCurve):
        across = fit.spread_**2
    return distances.max(), abs(np.sqrt(across / ((1 - tangents**2) @ DEVIATIONS**2)) - 1).max(), along.std()


def accuracy() -> str:
    cases = {
        "Arcs": (arc, {}),
        "Arcs with 0.5 mm of noise": (arc, {"noise": 0.5}),
        "Arcs with up to 10% cut from each end": (arc, {"cut": 0.1}),
        "Arcs with up to 30% cut from each end": (arc, {"cut": 0.3}),
        "Arcs, half of them with 2 mm wiggles": (arc, {"wiggle": 2}),
        "Rings with a gap of 4 mm": (partial(arc, turn=2 * np.pi - 0.1), {}),
        "Hairpins 8 mm wide, cut by up to 10%": (hairpin, {"cut": 0.1}),
    }
    rows = []
    for name, (shape, trouble) in cases.items():
        families = [simulate(np.random.default_rng(seed), shape, **trouble) for seed in range(10)]
        ours = np.max([errors(shape, MeanCurve(50).fit(curves)) for curves in families], axis=0)
        theirs = np.max([errors(shape, by_length(curves, 50)) for curves in families], axis=0)
        cells = zip(ours, theirs, (".2f", ".0%", ".2f"), strict=True)
        rows.append([name, *(format(value, style) for *pair, style in cells for value in pair)])
    return table(["Family", "Mean, mm", "DIPY", "Spread", "DIPY", "Along, mm", "DIPY"], rows)


def study(count: int) -> dict[int, list[np.ndarray]]:
    """Noisy arcs all round a sphere, whose variability changes from place to place."""
    rng, families = np.random.default_rng(0), {}
    for k, turn in enumerate(SO3().random_point(count, rng)):
        curves = simulate(rng, partial(arc, turn=rng.uniform(1, 2)), cut=0.05, noise=0.2)
        placed = [(curve + np.array([30, 0, 0])) @ turn.T for curve in curves]
        bends = rng.normal(size=(INSTANCES, 3))
        families[k] = [c + 3 * np.sin(c / 40 + 1) * bend for c, bend in zip(placed, bends, strict=True)]
    return families


def once(function: Callable[[], object]) -> str:
    start = time.perf_counter()
    function()
    return duration(time.perf_counter() - start)


def pipeline() -> str:
    rows = []
    for count in (72, 720):
        families = study(count)
        subjects = list(zip(*families.values(), strict=True))
        align_subjects([subject[:2] for subject in subjects])
        compress(fit_families({0: families[0]})[0].covariances_, 10)
        n_keep, start = count * 250 // 72, time.perf_counter()
        tensors = [fit.covariances_ for fit in fit_families(families, 17).values()]
        fitted = time.perf_counter()
        error = compress(tensors, n_keep).error
        times = duration(fitted - start), duration(time.perf_counter() - fitted)
        row = [f"{INSTANCES} × {count}", *times, once(partial(align_subjects, subjects))]
        rows.append([*row, f"{n_keep:,} of {17 * count:,}", f"{error:.3f}"])
    return table(["Instances × curves", "Means and tensors", "`compress`", "`align_subjects`", "Kept", "Error"], rows)


def volume() -> str:
    fits = list(fit_families(study(72), 17).values())
    own, start = seconds(partial(extrapolate_curves, fits)), time.perf_counter()
    held_out = leave_one_curve_out(fits)
    row = [duration(own), duration(time.perf_counter() - start), f"{held_out.error:.2f}", f"{held_out.baseline:.2f}"]
    return table(["`extrapolate_curves`", "`leave_one_curve_out`", "Its error", "That of the mean tensor"], [row])


def long_sequences() -> str:
    rng, rows = np.random.default_rng(0), []
    for count, n_keep in ((300, 30), (1250, 250), (5000, 20), (5000, 1000), (50_000, 10_000)):
        phases = np.cumsum(rng.random(count // 50).repeat(50) ** 2) * n_keep / count
        logs = np.sin(phases[:, None, None] * rng.uniform(0.5, 2, (3, 3)) + rng.uniform(0, 7, (3, 3)))
        tensors = METRIC.exp((logs + logs.mT) / 2, np.eye(3))
        even = np.linspace(0, count - 1, n_keep).round()
        places = np.interp(np.arange(count), even, np.arange(n_keep))
        below, kept = np.minimum(places.astype(int), n_keep - 2), tensors[even.astype(int)]
        plain = np.sqrt(
            METRIC.squared_dist(tensors, METRIC.geodesic(kept[below], kept[below + 1], places - below)).mean()
        )
        result = compress(tensors, n_keep)
        row = [
            f"{n_keep:,} of {count:,}",
            once(partial(compress, tensors, n_keep)),
            "yes" if result.exhaustive else "no",
        ]
        rows.append([*row, f"{result.error:.4f}", f"{plain:.4f}"])
    return table(["Kept", "Time", "Exhaustive", "Error", "With even knots"], rows)


def files() -> str:
    rng, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for count in (300, 100_000):
            curves = [rng.random((n, 3), np.float32) for n in rng.integers(20, 100, count)]
            for suffix in (".trk", ".tck"):
                path = Path(folder, f"curves{suffix}")
                nib.streamlines.save(nib.streamlines.Tractogram(curves, affine_to_rasmm=np.eye(4)), path)
                rows.append(
                    [f"{count:,}, {suffix}", *race(partial(read_curves, path), partial(nib.streamlines.load, path))]
                )
    return table(["Streamlines", "`read_curves`", "nibabel"], rows)
