"""`geodesica stats`."""

from pathlib import Path
from typing import Annotated

import typer

from geodesica.cli.cluster import Scheduler, Workers, cluster
from geodesica.cli.datasets import FORMATS, CommonRange, Key, ManifoldName, Project, Shrink, SkipInvalid, Source
from geodesica.cli.job import Job
from geodesica.cli.options import MATRIX_METRICS, Json, Plot, argument, name_option
from geodesica.cli.output import progress_bars


def stats(
    files: Annotated[list[Path], argument("FILES", f"The points: {FORMATS}; also .zarr, or lists of files.")],
    metric: Annotated[
        str | None,
        name_option(
            f"For matrices: {MATRIX_METRICS} For rotations: bi-invariant. "
            "For poses: left-invariant (the default) or right-invariant. "
            "For correlations: off-log (the default), log-scaled or euclidean-cholesky."
        ),
    ] = None,
    length_scale: Annotated[
        float | None,
        typer.Option(metavar="LENGTH", help="For poses: the length that counts as much as one radian. By default 1."),
    ] = None,
    manifold: ManifoldName = None,
    project: Project = False,
    key: Key = None,
    shrink: Shrink = None,
    common_range: CommonRange = False,
    skip_invalid: SkipInvalid = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Print the mean, spread, principal modes and outliers of the points in some files."""
    source = Source(files, manifold, project, key, skip_invalid, shrink, common_range)
    job = Job([*files, *source.paths], plot, as_json)
    from geodesica.cli import stats_report
    from geodesica.cli.metric_names import choose_metric
    from geodesica.cli.spaces import space_of

    with cluster(workers, scheduler) as clustered, source.naming_files():
        with progress_bars():
            data = source.open(clustered)
            name, geometry = choose_metric(metric, data.manifold, length_scale)
            from geodesica.learning import TangentPCA, find_outliers

            pca = TangentPCA(geometry).fit(data.points)
            outliers = find_outliers(pca, data.points)
            job.results |= stats_report.summarise(data, name, pca, outliers)
        if len(source.paths) == len(data.points) + data.skipped > 1:  # a file for each sample
            for outlier in job.results["outliers"]:
                outlier["file"] = str(source.paths[outlier["index"]])
        origin = files[0].name + (f" and {len(files) - 1:,} more" if files[1:] else "")
        title = f"{origin}: {len(data.points):,} points of {job.results['manifold']}, {name} metric"
        lines = stats_report.describe(origin, data, job.results)
        picture = space_of(data.manifold).picture
        job.finish(lines, lambda draw: draw.summary_figure(pca, data.points, outliers, title, data.indices, picture))
