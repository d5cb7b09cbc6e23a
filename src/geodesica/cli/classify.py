"""`geodesica classify`."""

from pathlib import Path
from typing import Annotated, Any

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
from geodesica.cli.output import bold, progress_bars, table

_MODELS = "nearest-mean", "gaussian", "tangent-logistic"
_MOST_CLASSES, _MOST_SHOWN = 1000, 12


def classify(
    file: Annotated[Path, argument("FILE", f"The points: {FORMATS}.")],
    labels: Annotated[str, name_option("The classes: an array of the .npz file, a file, or FILE:COLUMN.")] = "labels",
    groups: Annotated[
        str | None, name_option("The runs or subjects whose samples are held out together, given as for --labels.")
    ] = None,
    domains: Annotated[
        str | None, name_option("The days, subjects or sites, each recentred on its own mean, given as for --labels.")
    ] = None,
    model: Annotated[str, name_option(f"The classifier: {', '.join(_MODELS)}.")] = _MODELS[0],
    metric: Annotated[str | None, name_option("The metric, named as for stats.")] = None,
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
    """Cross-validate a classifier on the labelled points in a file."""
    given = Source([file], manifold, project, key, skip_invalid, shrink, common_range)
    sources = {"labels": labels, "groups": groups, "domains": domains}
    job = Job([file, *given.paths, *column_files(*sources.values())], plot, as_json)
    import numpy as np

    from geodesica.cli.metric_names import choose_metric, completed, manifold_name
    from geodesica.io.labels import label_names
    from geodesica.learning.model_selection.folds import Folds, serial_groups_by_class

    if (chosen := completed(model, _MODELS)) is None:
        raise ValueError(f"There is no model {model!r}. Choose from: {', '.join(_MODELS)}.")
    with progress_bars():
        data = given.load()
        name, geometry = choose_metric(metric, data.manifold, None)
        offered, count = label_names(file, len(data.points) + data.skipped), len(data.points)
        sources["groups"] = groups or ("groups" if "groups" in offered else None)
        columns = {role: read_column(source, file, data) for role, source in sources.items() if source}
        classes, y = np.unique(columns["labels"], return_inverse=True)
        if not 2 <= len(classes) <= min(_MOST_CLASSES, count / 2):
            raise ValueError(
                f"{labels} names {len(classes):,} classes for {count:,} samples. Give --labels with 2 to "
                f"{_MOST_CLASSES:,} classes, of several samples each."
            )
        stretches = None if "groups" in columns else serial_groups_by_class(data.points, y, folds)
        splits = Folds(count, y, columns.get("groups", stretches), folds, seed)
        predicted, scores = _held_out(chosen, geometry, data.points, y, columns.get("domains"), list(splits))
    confusion = np.bincount(y * len(classes) + predicted, minlength=len(classes) ** 2).reshape(len(classes), -1)
    names, sizes = list(map(str, classes.tolist())), confusion.sum(axis=1)
    accuracy, error = np.mean(predicted == y), splits.standard_error((predicted == y).astype(float))
    balanced, chance = np.mean(confusion.diagonal() / sizes), sizes.max() / count
    job.results |= {"n": count, "skipped": data.skipped, "manifold": manifold_name(data.manifold), "metric": name}
    job.results |= sources | {"model": chosen, "accuracy": accuracy, "accuracy_error": error, "fold_accuracies": scores}
    job.results |= {"balanced_accuracy": balanced, "chance": chance, "classes": names, "confusion": confusion}
    job.results |= {"predicted": np.array(names)[predicted]}

    title = f"{file.name}: {count:,} points of {manifold_name(data.manifold)}"
    verdict = f"Accuracy {accuracy:.1%} ± {error:.1%}, held out in {len(scores)} folds"
    lines: list[Any] = [
        title + f", {data.skipped:,} skipped" * bool(data.skipped) + "".join(f"; {r}: {sources[r]}" for r in columns),
        f"Model: {chosen}, {name} metric\n",
    ]
    if len(names) <= _MOST_SHOWN:
        rows = [[label, *(f"{cell:,}" for cell in row)] for label, row in zip(names, confusion, strict=True)]
        lines += [table(["true \\ predicted", *names], rows, labelled=True), ""]
    unused = ", ".join(other for other in offered if other not in sources.values())
    if stretches is not None:
        lines.append(f"Successive samples are alike, so {splits.n_groups} stretches of them are held out whole.")
    if unused and "groups" not in columns:
        lines.append(f"To hold out whole runs or subjects, use --groups with one of: {unused}.")
    lines.append(f"Balanced accuracy {balanced:.1%}. Always naming the largest class would give {chance:.1%}.")
    job.finish([*lines, bold(verdict)], lambda draw: draw.confusion_figure(confusion, names, f"{title}\n{verdict}"))


def _held_out(model: str, metric: Any, X: Any, y: Any, domains: Any, splits: list[Any]) -> tuple[Any, list[float]]:
    """Each sample's predicted class, and each fold's accuracy."""
    from geodesica import learning
    from geodesica._progress import report

    predicted, scores = y.copy(), []
    for train, test in splits:
        old, new = X[train], X[test]
        if domains is not None:
            recentre = learning.Recentre(metric)
            old, new = recentre.fit_transform(old, domains=domains[train]), recentre.transform(new, domains[test])
        predicted[test] = _classifier(model, metric).fit(old, y[train]).predict(new)
        scores.append(float((predicted[test] == y[test]).mean()))
        report("Folds", len(scores) / len(splits))
    return predicted, scores


def _classifier(model: str, metric: Any) -> Any:
    from geodesica import learning

    if model != "tangent-logistic":
        return (learning.GaussianClassifier if model == "gaussian" else learning.MinimumDistanceClassifier)(metric)
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(learning.TangentSpace(metric), StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
