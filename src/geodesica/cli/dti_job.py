"""What the `dti` commands that compute have in common: a metric, positions, and outputs saved all or none."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica._files import whole_file
from geodesica.cli.dti_files import check_image_path, save_tensors
from geodesica.cli.output import check_plot_path, console, print_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from geodesica._typing import Array
    from geodesica.imaging import Field
    from geodesica.metrics import RiemannianMetric

Metric = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="affine-invariant (the default), log-euclidean, euclidean, bures-wasserstein or log-cholesky.",
    ),
]
At = Annotated[
    list[str] | None, typer.Option(metavar="X,Y,Z", help="A position in world RAS mm. It may be given several times.")
]


class Job:
    """A command's outputs. Their names are checked before the work, and they are written together after it."""

    def __init__(
        self, inputs: Sequence[Path | None], images: Sequence[Path | None], plot: Path | None, to: str | None = None
    ) -> None:
        """`to` is the convention of the first image."""
        for position, path in enumerate(images):
            check_image_path(path, *inputs, *images[:position], to=None if position else to)
        check_plot_path(plot, *inputs)
        self.results: dict[str, Any] = {}
        self._plot, self._to = plot, to
        self._writers: dict[Path, Callable[[Path], object]] = {}

    def metric(self, name: str | None) -> "RiemannianMetric":
        from geodesica.cli.metric_names import choose_metric
        from geodesica.manifolds import SPD

        self.results["metric"], metric = choose_metric(name, SPD(3), None)
        return metric

    def save(self, path: Path | None, write: Callable[[Path], object]) -> None:
        if path is not None:
            self._writers[path] = write

    def save_tensors(self, path: Path, field: "Field", inherited: str | None) -> None:
        def write(draft: Path) -> None:
            self.results |= save_tensors(field, draft, self._to, inherited) | {"output": str(path)}

        self.save(path, write)

    def save_volume(self, path: Path | None, volume: "Array", like: "Field") -> None:
        from geodesica.imaging import Field
        from geodesica.io import write_image

        self.save(path, lambda draft: write_image(Field(volume, like.affine), draft))

    def finish(self, lines: Sequence[object], figure: Callable[[Any], "Figure"], as_json: bool) -> None:
        """`figure` is called with the module `geodesica.plot`, which is slow to import, if a picture is wanted."""
        if self._plot is not None:
            from geodesica import plot

            self.save(self._plot, lambda draft: plot.save_figure(figure(plot), draft))
        with ExitStack() as drafts:
            for path, write in self._writers.items():
                write(drafts.enter_context(whole_file(path)))
        saved = [str(path) for path in self._writers]
        if as_json:
            print_json(self.results | {"saved": saved})
            return
        if "convention" in self.results:
            saved[saved.index(self.results["output"])] += f" ({self.results['convention']})"
        for line in [*lines, f"Saved {', '.join(saved)}."] if saved else lines:
            console().print(line)


def parse_positions(texts: Sequence[str]) -> list[list[float]]:
    positions = []
    for text in texts:
        try:
            x, y, z = map(float, re.split(r"[\s,;]+", text.strip("()[] ")))
        except ValueError:
            x = y = z = math.nan
        if not all(map(math.isfinite, (x, y, z))):
            raise ValueError(f"--at {text} is no position. Give three numbers in world mm, such as --at 0,-6.5,12.")
        positions.append([x, y, z])
    return positions


def read_grid(path: Path) -> "Field":
    """Only the shape and affine of any image."""
    import numpy as np

    from geodesica.imaging import Field
    from geodesica.io.images import read_volume

    volume = read_volume(path)
    return Field(np.zeros(volume.volumes.shape[:3]), volume.affine)
