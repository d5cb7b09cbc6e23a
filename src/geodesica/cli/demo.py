"""`geodesica demo`."""

from pathlib import Path
from typing import Annotated

from geodesica.cli.job import Job
from geodesica.cli.options import Json, Seed, file_option
from geodesica.cli.output import progress_bars, table

_N_SIGMAS = 2
_ROWS = {
    "Determinant of the mean": "{determinant:.1f}",
    "Swelling: that over the samples' own": "{swelling:.2f}×",
    "Variance in mode 0": "{explained_variance_ratio[0]:.0%}",
    "Variance in mode 1": "{explained_variance_ratio[1]:.0%}",
    f"Modes that leave the cone by ±{_N_SIGMAS} SD": "{modes_leaving_cone} of 6",
    "Share of the Gaussian outside the cone": "{gaussian_outside_cone:.0%}",
    "Log-likelihood per tensor": "{log_likelihood:.2f}",
}


def demo(
    seed: Seed = 0,
    as_json: Json = False,
    plot: Annotated[Path, file_option("Where to save the picture.")] = Path("geodesica-demo.png"),
) -> None:
    """Repeat Lenglet's experiment on a Y-shaped tensor field, under two metrics."""
    job = Job([], plot, as_json)
    with progress_bars():
        from geodesica.cli.y_experiment import METRICS, describe, y_field
        from geodesica.learning import TangentPCA

        field, region = y_field(seed)
        tensors = field[region]
        fits = {name: TangentPCA(metric).fit(tensors) for name, metric in METRICS.items()}
        results = {name: describe(pca, tensors, _N_SIGMAS) for name, pca in fits.items()}
    job.results |= {"n": len(tensors), "metrics": results, "plot": str(plot)}
    cells = [[label, *(form.format(**result) for result in results.values())] for label, form in _ROWS.items()]
    lines = [
        f"Lenglet's experiment: the {len(tensors):,} noisy tensors inside a Y-shaped bundle\n",
        table(["", *(name.capitalize() for name in results)], cells, labelled=True),
    ]
    titled = {f"{name.capitalize()} metric": pca for name, pca in fits.items()}
    job.finish(lines, lambda draw: draw.tensor_modes_figure(field[0], region[0], titled, _N_SIGMAS))
