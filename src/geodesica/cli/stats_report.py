"""The results of `geodesica stats`, as JSON and as text."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from geodesica.cli.metric_names import manifold_name
from geodesica.cli.output import bold, table
from geodesica.cli.spaces import space_of
from geodesica.io import Dataset
from geodesica.manifolds import SE, SE3, SO3, to_rotvec
from geodesica.metrics import LeftInvariant, RightInvariant

if TYPE_CHECKING:
    from geodesica.learning import Outliers, TangentPCA

_MODES_SHOWN, _OUTLIERS_SHOWN, _ROWS_SHOWN = 6, 10, 8


def summarise(data: Dataset, metric_name: str, pca: "TangentPCA", outliers: "Outliers") -> dict[str, Any]:
    rising, order = np.unique(outliers.indices, return_inverse=True)
    distances = pca.metric_.dist(np.asarray(data.points[rising]), pca.mean_)[order]
    columns = {
        "index": data.indices[outliers.indices],
        "distance": distances,
        "score": outliers.scores[outliers.indices],
    } | ({} if data.lines is None else {"line": data.lines[outliers.indices]})
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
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
        "outliers": [dict(zip(columns, row, strict=True)) for row in rows],
    }
    if isinstance(pca.metric_, LeftInvariant | RightInvariant):
        if isinstance(data.manifold, SO3 | SE3):
            results |= _rigid_parts(pca.metric_, pca)
        if isinstance(data.manifold, SE3 | SE):
            results["length_scale"] = pca.metric_.length_scale
    return results


def _rigid_parts(metric: LeftInvariant | RightInvariant, pca: "TangentPCA") -> dict[str, Any]:
    mean, squares = pca.mean_, pca.explained_variance_ @ np.square(pca.components_)
    parts = {"mean_rotvec": to_rotvec(mean[:3, :3]), "rms_angle": math.sqrt(squares[:3].sum())}
    if len(mean) == 4:
        parts["rms_translation"] = metric.length_scale * math.sqrt(squares[3:].sum())
    return parts


def describe(source: str, data: Dataset, results: dict[str, Any]) -> list[object]:
    skipped = f", {results['skipped']:,} skipped" if results["skipped"] else ""
    lines: list[object] = [
        f"{source} ({data.source}): {results['n']:,} {space_of(data.manifold).noun}{skipped}",
        f"Manifold {results['manifold']}, of dimension {results['dim']}, with the {results['metric']} metric",
    ]
    if "length_scale" in results:
        lines.append(f"A displacement of {results['length_scale']:g} counts as one radian (see --length-scale)")

    mean = np.atleast_2d(results["mean"])
    width, columns = (20, 4) if np.iscomplexobj(mean) else (12, _ROWS_SHOWN)
    whole = len(mean) <= _ROWS_SHOWN and mean.shape[1] <= columns
    corner = mean[:6, : min(columns, 6)]
    lines.append(bold("\nMean" if whole else "\nMean (upper left corner; --json gives all of it)"))
    lines += [
        "".join(f"{entry:{width}.{3 if width > 12 else 5}g}" for entry in row) for row in (mean if whole else corner)
    ]
    if "mean_rotvec" in results:
        degrees = "  ".join(f"{angle:.3f}" for angle in np.degrees(results["mean_rotvec"]))
        lines.append(f"  rotation vector in degrees: {degrees}")

    lines.append(bold("\nSpread"))
    lines.append(f"  variance {results['variance']:.6g}, RMS distance from the mean {results['rms_distance']:.6g}")
    if "rms_angle" in results:
        shift = f", RMS translation {results['rms_translation']:.4g}" if "rms_translation" in results else ""
        lines.append(f"  RMS angle {math.degrees(results['rms_angle']):.4g}°{shift}")

    ratios = results["explained_variance_ratio"]
    rows = [
        [str(k), f"{math.sqrt(variance):.4g}", f"{ratios[k]:.1%}", f"{ratios[: k + 1].sum():.1%}"]
        for k, variance in enumerate(results["explained_variance"][:_MODES_SHOWN])
    ]
    modes = table(["mode", "standard deviation", "share", "cumulative"], rows)
    return [*lines, bold("\nModes"), modes, *_describe_outliers(results)]


def _describe_outliers(results: dict[str, Any]) -> list[object]:
    outliers, threshold = results["outliers"], results["outlier_threshold"]
    lines: list[object] = [bold(f"\nOutliers: {len(outliers):,}")]
    columns = {"index": "sample", "line": "line", "file": "file", "distance": "distance"}
    if results["outlier_rule"] == "mahalanobis":
        columns["score"] = "squared Mahalanobis"
        lines.append(f"  squared Mahalanobis distance from the bulk above {threshold:.4g} (the 5% level for the set)")
    else:
        lines.append(f"  distance from the bulk above {threshold:.4g} (the samples are too few to judge by direction)")
    if outliers:
        fields = [field for field in columns if field in outliers[0]]
        rows = [
            [f"{outlier[field]:.4g}" if isinstance(outlier[field], float) else str(outlier[field]) for field in fields]
            for outlier in outliers[:_OUTLIERS_SHOWN]
        ]
        lines.append(table([columns[field] for field in fields], rows))
    if len(outliers) > _OUTLIERS_SHOWN:
        lines.append(f"  and {len(outliers) - _OUTLIERS_SHOWN:,} more (--json lists them all)")
    return lines
