"""`geodesica stats`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._typing import Array
from geodesica.cli.metric_names import manifold_name
from geodesica.cli.output import console, print_json, progress_bars, table
from geodesica.io import Dataset, read_dataset
from geodesica.io.arrays import MAX_BYTES
from geodesica.io.chunked_dataset import locate_sample, open_dataset
from geodesica.io.zarr_fields import is_zarr
from geodesica.learning import TangentPCA, find_outliers
from geodesica.manifolds import InvalidPointError, project_onto_range, shrink, to_rotvec
from geodesica.metrics import (
    LeftInvariant,
    RiemannianMetric,
    RightInvariant,
)

_NOUNS = {"SPD": "positive-definite matrices", "SO3": "rotations", "SE3": "rigid transforms"}
_MODES_SHOWN, _OUTLIERS_SHOWN, _ROWS_SHOWN = 6, 10, 8


def load(path: Path, key: str | None, skip_invalid: bool, amount: float | None, common_range: bool) -> Dataset:
    def repair(matrices: Array) -> Array:
        matrices = project_onto_range(matrices) if common_range else matrices
        return matrices if amount is None else shrink(matrices, amount)

    repairing = common_range or amount is not None
    try:
        return read_dataset(path, key=key, skip_invalid=skip_invalid, repair=repair if repairing else None)
    except InvalidPointError as error:
        options = "--shrink 0.01, --common-range or --skip-invalid" if "shrink" in error.cause else "--skip-invalid"
        raise ValueError(f"{error} On the command line, use {options}.") from None


def load_many(
    paths: list[Path], key: str | None, skip_invalid: bool, amount: float | None, common_range: bool, clustered: bool
) -> Dataset:
    """In memory if there is one file, of moderate size, and no cluster. Otherwise in chunks."""
    first = paths[0]
    huge = first.suffix.lower() == ".npy" and first.stat().st_size > MAX_BYTES // 2
    if not (clustered or len(paths) > 1 or is_zarr(first) or (huge and not common_range and find_spec("dask"))):
        return load(first, key, skip_invalid, amount, common_range)
    if common_range:
        raise ValueError("--common-range needs the matrices in memory, from one file. Use --shrink instead.")
    return open_dataset(paths, key=key, skip_invalid=skip_invalid, amount=amount)


@contextmanager
def naming_files(paths: list[Path], key: str | None) -> Iterator[None]:
    """Samples that come in chunks are checked during the work. Say where a bad one lies."""
    try:
        yield
    except InvalidPointError as error:
        if error.name != "X" or not error.index:
            raise
        place = str(paths[0])
        if len(paths) > 1:
            path, index = locate_sample(paths, key, error.index[0])
            place = f"all files, which is sample {index} of {path},"
        options = "--shrink 0.01 or --skip-invalid" if "shrink" in error.cause else "--skip-invalid"
        raise ValueError(
            f"Sample {error.index[0]} of {place} {error.cause} On the command line, use {options}."
        ) from None


def run_stats(
    path: Path, data: Dataset, metric_name: str, metric: RiemannianMetric, plot: Path | None, as_json: bool
) -> None:
    with progress_bars():
        pca = TangentPCA(metric).fit(data.points)
        outliers = find_outliers(pca, data.points)
    rising, order = np.unique(outliers.indices, return_inverse=True)
    distances = metric.dist(np.asarray(data.points[rising]), pca.mean_)[order]
    results: dict[str, Any] = {
        "n": len(data.points),
        "skipped": data.skipped,
        "passes": pca.n_passes_,
        "manifold": manifold_name(data.manifold),
        "dim": data.manifold.dim,
        "metric": metric_name,
        "mean": pca.mean_,
        "variance": pca.explained_variance_.sum(),
        "rms_distance": math.sqrt(pca.explained_variance_.sum()),
        "explained_variance": pca.explained_variance_,
        "explained_variance_ratio": pca.explained_variance_ratio_,
        "modes": pca.components_[:_MODES_SHOWN],
        "outlier_rule": outliers.rule,
        "outlier_threshold": outliers.threshold,
        "outliers": [
            {"index": data.indices[k], "distance": distance, "score": outliers.scores[k]}
            | ({} if data.lines is None else {"line": data.lines[k]})
            for k, distance in zip(outliers.indices, distances, strict=True)
        ],
    }
    if isinstance(metric, LeftInvariant | RightInvariant):
        results |= _rigid_parts(metric, pca)
    if plot is not None:
        from geodesica.plot import save_figure, summary_figure

        title = f"{path.name}: {results['n']:,} points of {results['manifold']}, {metric_name} metric"
        save_figure(summary_figure(pca, data.points, outliers, title, data.indices), plot)
    if as_json:
        print_json(results)
    else:
        _print_report(f"{path.name} ({data.source})", _NOUNS[type(data.manifold).__name__], results, plot)


def _rigid_parts(metric: LeftInvariant | RightInvariant, pca: TangentPCA) -> dict[str, Any]:
    mean, squares = pca.mean_, pca.explained_variance_ @ np.square(pca.components_)
    parts = {"mean_rotvec": to_rotvec(mean[:3, :3]), "rms_angle": math.sqrt(squares[:3].sum())}
    if len(mean) == 4:
        parts["rms_translation"] = metric.length_scale * math.sqrt(squares[3:].sum())
        parts["length_scale"] = metric.length_scale
    return parts


def _print_report(source: str, noun: str, results: dict[str, Any], plot: Path | None) -> None:
    say = console().print
    skipped = f", {results['skipped']:,} skipped" if results["skipped"] else ""
    say(f"{source}: {results['n']:,} {noun}{skipped}")
    say(f"Manifold {results['manifold']}, of dimension {results['dim']}, with the {results['metric']} metric")
    if "length_scale" in results:
        say(f"A displacement of {results['length_scale']:g} counts as one radian (see --length-scale)")

    mean = results["mean"]
    whole = len(mean) <= _ROWS_SHOWN
    say("\nMean" if whole else "\nMean (upper left corner; --json gives all of it)", style="bold")
    for row in mean if whole else mean[:6, :6]:
        say("".join(f"{entry:12.5g}" for entry in (row if whole else row[:6])))
    if "mean_rotvec" in results:
        say(f"  rotation vector in degrees: {'  '.join(f'{x:.3f}' for x in np.degrees(results['mean_rotvec']))}")

    say("\nSpread", style="bold")
    say(f"  variance {results['variance']:.6g}, RMS distance from the mean {results['rms_distance']:.6g}")
    if "rms_angle" in results:
        shift = f", RMS translation {results['rms_translation']:.4g}" if "rms_translation" in results else ""
        say(f"  RMS angle {math.degrees(results['rms_angle']):.4g}°{shift}")

    say("\nModes", style="bold")
    ratios = results["explained_variance_ratio"]
    rows = [
        [str(k), f"{math.sqrt(variance):.4g}", f"{ratios[k]:.1%}", f"{ratios[: k + 1].sum():.1%}"]
        for k, variance in enumerate(results["explained_variance"][:_MODES_SHOWN])
    ]
    say(table(["mode", "standard deviation", "share", "cumulative"], rows))
    _print_outliers(results)
    if plot is not None:
        say(f"\nSaved {plot}")


def _print_outliers(results: dict[str, Any]) -> None:
    say, outliers = console().print, results["outliers"]
    say(f"\nOutliers: {len(outliers):,}", style="bold")
    columns = {"index": "sample", "line": "line", "distance": "distance"}
    if results["outlier_rule"] == "mahalanobis":
        columns["score"] = "squared Mahalanobis"
        say(
            f"  squared Mahalanobis distance above {results['outlier_threshold']:.4g} (the 5% level for a Gaussian set)"
        )
    else:
        say(f"  distance above {results['outlier_threshold']:.4g} (the samples are too few to judge by direction)")
    if outliers:
        fields = [field for field in columns if field in outliers[0]]
        rows = [
            [f"{outlier[field]:.4g}" if isinstance(outlier[field], float) else str(outlier[field]) for field in fields]
            for outlier in outliers[:_OUTLIERS_SHOWN]
        ]
        say(table([columns[field] for field in fields], rows))
    if len(outliers) > _OUTLIERS_SHOWN:
        say(f"  and {len(outliers) - _OUTLIERS_SHOWN:,} more (--json lists them all)")
