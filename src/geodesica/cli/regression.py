"""`geodesica test`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.datasets import (
    FORMATS,
    CommonRange,
    Key,
    ManifoldName,
    Project,
    Shrink,
    SkipInvalid,
    Source,
    column_files,
)
from geodesica.cli.design import (
    Categorical,
    Confounds,
    Groups,
    Level,
    Only,
    Permutations,
    SkipMissing,
    Study,
    Tested,
    check_level,
)
from geodesica.cli.job import Job
from geodesica.cli.options import Json, Plot, Seed, argument, name_option, output_option
from geodesica.cli.output import bold, complain, progress_bars, table

if TYPE_CHECKING:
    from geodesica.learning import RegressionTest

_MOST_LISTED = 10


def regression_test(
    file: Annotated[Path, argument("FILE", f"The points: {FORMATS}.")],
    tested: Tested,
    subjects: Annotated[
        Path | None, argument("[TABLE]", "A row for each point, in their order. By default the columns of FILE.")
    ] = None,
    confounds: Confounds = None,
    groups: Groups = None,
    categorical: Categorical = None,
    only: Only = None,
    skip_missing: SkipMissing = False,
    output: Annotated[Path | None, output_option("Save the effect and p-value of each coordinate: .csv.")] = None,
    channels: Annotated[
        str | None, name_option("The names of the matrices' rows: an array of the .npz file, a file, or FILE:COLUMN.")
    ] = None,
    level: Level = 0.05,
    permutations: Permutations = 999,
    seed: Seed = 0,
    metric: Annotated[str | None, name_option("The metric, named as for stats.")] = None,
    length_scale: Annotated[
        float | None, typer.Option(metavar="LENGTH", help="For poses: the length that counts as much as one radian.")
    ] = None,
    manifold: ManifoldName = None,
    project: Project = False,
    key: Key = None,
    shrink: Shrink = None,
    common_range: CommonRange = False,
    skip_invalid: SkipInvalid = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Test whether the points in a file depend on a column of a table of subjects, given confounds."""
    source = Source([file], manifold, project, key, skip_invalid, shrink, common_range)
    job = Job([file, *source.paths, subjects, *column_files(channels)], plot, as_json)
    job.claim([".csv"], output)
    check_level(level)
    from geodesica import learning
    from geodesica.cli.metric_names import choose_metric, manifold_name
    from geodesica.io.labels import read_labels

    with progress_bars():
        data = source.load()
        if subjects is None and data.lines is None:
            raise ValueError(f"{file} holds arrays, not columns. Name a table after it, with a row for each point.")
        study = Study(subjects or file, tested, confounds, groups, categorical, only)
        if (rows := len(study.subjects.rows)) != (count := len(data.points) + data.skipped):
            raise ValueError(
                f"{study.subjects.path} has {rows:,} rows below its header, but {file} holds {count:,} points. "
                "Give one row for each, in the same order. To leave some out, use --only."
            )
        study.subjects.rows = data.indices
        study.code(skip_missing)
        points = data.points[data.indices.searchsorted(study.subjects.rows)]
        name, geometry = choose_metric(metric, data.manifold, length_scale)
        rows_named = read_labels(channels, file, data.manifold.point_shape[0]) if channels else None
        options: dict[str, Any] = {"n_permutations": permutations, "random_state": seed, "names": rows_named}
        result = learning.regression_test(geometry, points, **study.arguments, **options)
    if 1 / (permutations + 1) > level:
        complain("Warning", f"No p-value can be below {1 / (permutations + 1):.3g}. Use more permutations.")

    names, pvalues = _coordinate_names(result), result.coordinate_pvalues
    effects = dict(zip(study.arguments["tested"], result.coefficients, strict=True))
    hits = int((pvalues <= level).sum())
    job.results |= study.summary | {"skipped": data.skipped, "manifold": manifold_name(data.manifold), "metric": name}
    job.results |= {"statistic": result.statistic, "pvalue": result.pvalue, "level": level, "significant": hits}
    job.results |= {"coordinates": names, "coordinate_pvalues": pvalues, "coefficients": effects}
    header = ["coordinate", "statistic", "corrected p", *(f"effect of {column}" for column in effects)]
    cells = list(zip(names, result.coordinate_statistics, pvalues, *result.coefficients, strict=True))
    job.save(output, lambda draft: _save_table([header, *cells], draft))

    strongest = sorted(cells, key=lambda row: -row[1])[: min(max(hits, 1), _MOST_LISTED)]
    skipped = f", {data.skipped:,} skipped" if data.skipped else ""
    lines = [
        f"{file.name}: {len(points):,} points of {job.results['manifold']}{skipped}, {name} metric",
        *study.describe(),
        "",
        bold(verdict := f"{study.question}: p = {result.pvalue:.3g}"),
        f"{hits:,} of {len(names):,} coordinates show it at the family-wise level {level:g}. The strongest:\n",
        table(header, [[row[0], *(f"{value:.3g}" for value in row[1:])] for row in strongest], labelled=True),
    ]
    design = study.tested, study.confounds, study.groups
    job.finish(lines, lambda draw: draw.effect_figure(result, points, names, *design, level, verdict))


def _coordinate_names(result: "RegressionTest") -> list[str]:
    from geodesica.learning._base.coordinate_names import pair_names
    from geodesica.manifolds import SE3, SO3

    manifold, dim = result.chart.manifold, result.chart.dim
    if entries := pair_names(result.chart, result.names, "entry ({}, {})"):
        return entries
    if not isinstance(manifold, SO3 | SE3):
        return [f"coordinate {k}" for k in range(dim)]
    return [f"{part} {axis}" for part in ("rotation", "translation") for axis in "xyz"][: manifold.dim]


def _save_table(rows: list[Any], path: Path) -> None:
    """No cell begins with the user's text, which a spreadsheet might take for a formula."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(rows)
