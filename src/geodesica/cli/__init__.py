"""The command line. Commands import the library only when they run, so that `--help` is instant."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from geodesica import __version__
from geodesica.cli import dti, register
from geodesica.cli.cluster import Scheduler, Workers, cluster
from geodesica.cli.curves import curves
from geodesica.cli.options import CommonRange, Json, Key, Plot, Points, Shrink, SkipInvalid
from geodesica.cli.output import check_plot_path, complain

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(dti.app, name="dti")
app.add_typer(register.app, name="register")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"geodesica {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Statistics on covariance matrices, tensors, rotations and poses."""


@app.command()
def demo(
    as_json: Json = False,
    plot: Annotated[Path, typer.Option(metavar="FILE", help="Where to save the picture.")] = Path("geodesica-demo.png"),
    seed: Annotated[int, typer.Option(min=0, help="Seed of the noise.")] = 0,
) -> None:
    """Repeat Lenglet's experiment on a Y-shaped tensor field, under two metrics."""
    check_plot_path(plot)
    from geodesica.cli.demo import run_demo

    run_demo(seed, plot, as_json)


@app.command()
def stats(
    files: Annotated[
        list[Path],
        typer.Argument(help="Arrays (.npy, .npz, .zarr), TUM, KITTI or EuRoC trajectories, or lists of files."),
    ],
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For matrices: affine-invariant (the default), log-euclidean, euclidean, bures-wasserstein or "
            "log-cholesky. "
            "For rotations: bi-invariant. For poses: left-invariant or right-invariant.",
        ),
    ] = None,
    as_json: Json = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Save a picture of modes and outliers.")] = None,
    length_scale: Annotated[
        float | None, typer.Option(help="For poses: the length that counts as much as one radian (by default 1).")
    ] = None,
    key: Key = None,
    shrink: Shrink = None,
    common_range: CommonRange = False,
    skip_invalid: SkipInvalid = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Print the mean, spread, principal modes and outliers of the points in some files."""
    from geodesica.cli.metric_names import choose_metric
    from geodesica.cli.stats import load_many, naming_files, run_stats
    from geodesica.io.file_lists import expand_list

    paths = [path for file in files for path in expand_list(file)]
    check_plot_path(plot, *paths)
    with cluster(workers, scheduler) as clustered, naming_files(paths, key):
        data = load_many(paths, key, skip_invalid, shrink, common_range, clustered)
        run_stats(files[0], data, *choose_metric(metric, data.manifold, length_scale), plot, as_json)


@app.command()
def compare(
    file: Points,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A metric to try, named as for stats. Repeat it; by default all are tried."),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The classes: an array of the .npz file (by default 'labels'), or a file."),
    ] = None,
    groups: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Likewise, the runs or subjects whose samples are held out together."),
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="Folds of the cross-validation.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the folds.")] = 0,
    as_json: Json = False,
    plot: Plot = None,
    key: Key = None,
    shrink: Shrink = None,
    common_range: CommonRange = False,
    skip_invalid: SkipInvalid = False,
) -> None:
    """Compare metrics on the points in a file, and say which one the data favour."""
    check_plot_path(plot, file, *(Path(name) for name in (labels, groups) if name))
    from geodesica.cli.compare import run_compare
    from geodesica.cli.stats import load

    data = load(file, key, skip_invalid, shrink, common_range)
    run_compare(file, data, metric or [], {"labels": labels, "groups": groups}, folds, seed, plot, as_json)


app.command()(curves)


def main() -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *unused, **ignored: complain("Warning", str(message))
        try:
            app(prog_name="geodesica")
        except ValueError as error:
            complain("Error", str(error))
        except OSError as error:
            complain("Error", f"{error.filename}: {error.strerror}." if error.filename else str(error))
        except MemoryError:
            complain("Error", "The data do not fit in memory. Use a part of them.")
    raise SystemExit(1)
