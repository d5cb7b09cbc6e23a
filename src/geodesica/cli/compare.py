"""`geodesica compare`."""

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
    read_column,
)
from geodesica.cli.job import Job
from geodesica.cli.options import Json, Plot, Seed, argument, name_option
from geodesica.cli.output import bold, progress_bars

if TYPE_CHECKING:
    from geodesica.learning import MetricComparison


def compare(
    file: Annotated[Path, argument("FILE", f"The points: {FORMATS}.")],
    metric: Annotated[
        list[str] | None, name_option("A metric to try, named as for stats. Repeat it for more. By default all.")
    ] = None,
    labels: Annotated[
        str | None, name_option("The classes: an array of the .npz file (by default 'labels'), a file, or FILE:COLUMN.")
    ] = None,
    groups: Annotated[
        str | None, name_option("The runs or subjects whose samples are held out together, given as for --labels.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, metavar="N", help="The number of cross-validation folds.")] = 5,
    seed: Seed = 0,
    manifold: ManifoldName = None,
    project: Project = False,
    key: Key = None,
    shrink: Shrink = None,
    common_range: CommonRange = False,
    skip_invalid: SkipInvalid = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Compare metrics on the points in a file, and say which one the data favour."""
    given = Source([file], manifold, project, key, skip_invalid, shrink, common_range)
    job = Job([file, *given.paths, *column_files(labels, groups)], plot, as_json)
    from geodesica.cli.metric_names import choose_metric, manifold_name
    from geodesica.io.labels import label_names
    from geodesica.learning import compare_metrics
    from geodesica.learning.model_selection.comparison import N_SIGMAS
    from geodesica.metrics.names import FAMILIES

    with progress_bars():
        data = given.load()
        wanted = [part.strip() for name in metric or [] for part in name.split(",")]
        wanted = wanted or list(FAMILIES[type(data.manifold)].metrics)
        metrics = dict(choose_metric(name, data.manifold, None) for name in wanted)
        sources, offered = {"labels": labels, "groups": groups}, label_names(file, len(data.points) + data.skipped)
        used = {role: source or role for role, source in sources.items() if source or role in offered}
        columns = {role: read_column(source, file, data) for role, source in used.items()}
        if "labels" in used and not labels and len(set(columns["labels"])) == 1:
            del used["labels"], columns["labels"]  # nobody asked to classify one class
        comparison = compare_metrics(
            data.points, metrics, columns.get("labels"), groups=columns.get("groups"), cv=folds, random_state=seed
        )
    job.results |= {"n": len(data.points), "skipped": data.skipped} | sources | used | _summary(comparison)

    title = f"{file.name}: {len(data.points):,} points of {manifold_name(data.manifold)}"
    skipped = f", {data.skipped:,} skipped" if data.skipped else ""
    held_out = "Likelihood and accuracy are" if "labels" in used else "The likelihood is"
    lines = [
        title + skipped + "".join(f"; {role}: {source}" for role, source in used.items()),
        f"\n{comparison.table()}\n",
        f"{held_out} held out, ± one standard error. Modes are followed to {N_SIGMAS} deviations.",
    ]
    unused = ", ".join(name for name in offered if name not in (*used.values(), *sources))
    if unused and "labels" not in used:
        lines.append(f"To compare accuracies too, use --labels with one of: {unused}.")
    if unused and "groups" not in used:
        lines.append(f"Samples count as independent. If they are not, use --groups with one of: {unused}.")
    job.finish(
        [*lines, *comparison.notes, bold(comparison.verdict)], lambda draw: draw.comparison_figure(comparison, title)
    )


def _summary(comparison: "MetricComparison") -> dict[str, Any]:
    return {
        "best": next((score.name for score in comparison.ranking), None),
        "decisive": comparison.decisive,
        "verdict": comparison.verdict,
        "metrics": [
            {field: value for field, value in score._asdict().items() if field not in ("metric", "first_mode")}
            for score in comparison.scores
        ],
    }
