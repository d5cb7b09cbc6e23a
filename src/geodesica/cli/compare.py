"""`geodesica compare`."""

from pathlib import Path
from typing import Any

from geodesica.cli.metric_names import METRICS, choose_metric, manifold_name
from geodesica.cli.output import console, print_json, progress_bars
from geodesica.io import Dataset
from geodesica.io.labels import label_names, read_labels
from geodesica.learning import MetricComparison, compare_metrics
from geodesica.learning.comparison import N_SIGMAS
from geodesica.learning.folds import is_missing


def run_compare(
    path: Path,
    data: Dataset,
    names: list[str],
    sources: dict[str, str | None],
    folds: int,
    seed: int,
    plot: Path | None,
    as_json: bool,
) -> None:
    """`sources` says where "labels" and "groups" are. Without one, an array of that very name serves."""
    wanted = [part.strip() for name in names for part in name.split(",")] or METRICS[type(data.manifold)]
    metrics = dict(choose_metric(name, data.manifold, None) for name in wanted)
    count = len(data.points) + data.skipped
    offered = label_names(path, count)
    used = {role: source or role for role, source in sources.items() if source or role in offered}
    columns = {role: read_labels(source, path, count)[data.indices] for role, source in used.items()}
    for role, values in columns.items():
        if (missing := is_missing(values)).any():
            sample = data.indices[missing.argmax()]
            raise ValueError(f"{used[role]} has no value for sample {sample}, counted from 0. Fill it in.")
    if "labels" in used and not sources["labels"] and len(set(columns["labels"])) == 1:
        del used["labels"], columns["labels"]  # nobody asked to classify one class
    with progress_bars():
        comparison = compare_metrics(
            data.points, metrics, columns.get("labels"), groups=columns.get("groups"), cv=folds, random_state=seed
        )
    title = f"{path.name}: {len(data.points):,} points of {manifold_name(data.manifold)}"
    if plot is not None:
        from geodesica.plot import comparison_figure, save_figure

        save_figure(comparison_figure(comparison, title), plot)
    if as_json:
        print_json({"n": len(data.points), "skipped": data.skipped} | sources | used | _summary(comparison))
        return
    say = console().print
    say(
        title + (f", {data.skipped:,} skipped" if data.skipped else ""),
        *(f"; {k}: {v}" for k, v in used.items()),
        sep="",
    )
    say(f"\n{comparison.table()}\n")
    held_out = "Likelihood and accuracy are" if "labels" in used else "The likelihood is"
    say(f"{held_out} held out, ± one standard error. Modes are followed to {N_SIGMAS} deviations.")
    unused = [name for name in offered if name not in (*used.values(), *sources)]
    if unused and "labels" not in used:
        say(f"To compare accuracies too, use --labels with one of: {', '.join(unused)}.")
    if unused and "groups" not in used:
        say(f"Samples count as independent. If they are not, use --groups with one of: {', '.join(unused)}.")
    for note in comparison.notes:
        say(note)
    say(comparison.verdict, style="bold")
    if plot is not None:
        say(f"Saved {plot}")


def _summary(comparison: MetricComparison) -> dict[str, Any]:
    return {
        "best": next((score.name for score in comparison.ranking), None),
        "decisive": comparison.decisive,
        "verdict": comparison.verdict,
        "metrics": [
            {field: value for field, value in score._asdict().items() if field not in ("metric", "first_mode")}
            for score in comparison.scores
        ],
    }
