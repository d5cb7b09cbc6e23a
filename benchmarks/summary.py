"""Redraw the chart and the headline tables of docs/benchmarks.md from the recorded tables. Nothing is timed."""

import re
from typing import NamedTuple

import record
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from timing import table, times


class Column(NamedTuple):
    """One column of a recorded table: the first of that header after the column `after`."""

    task: str
    table: str
    header: str
    after: str | None = None
    peer: str | None = None

    def cells(self) -> list[tuple[str, str]]:
        """For each row with an entry, its label and that entry."""
        headers, rows = record.read(self.table)
        index = headers.index(self.header, headers.index(self.after) if self.after else 0)
        return [(row[0], row[index]) for row in rows if row[index]]

    def numbers(self, unit: str) -> list[float]:
        found = (re.findall(rf"([\d.,]+){unit}", cell) for _, cell in self.cells())
        return [float(number.replace(",", "")) for numbers in found for number in numbers]

    def link(self) -> str:
        page = record.page_of(self.table)
        heading = re.findall(r"^#+ (.*)", page.read_text("utf-8").split(f"<!-- {self.table} -->")[0], re.M)[-1]
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        return f"[{self.task}](../benchmarks/results/{page.name}#{anchor})"


BY_SIZE = [
    Column("Fréchet mean", "affine-invariant", "pyRiemann", "mean"),
    Column("Distances", "affine-invariant", "pyRiemann", "distances"),
    Column("Tangent coordinates", "affine-invariant", "pyRiemann", "coordinates"),
]
SPEED = [
    Column("Mean of SPD matrices", "affine-invariant", "pyRiemann", "mean"),
    Column("Mean of rotations", "rotation-means", "GTSAM"),
    Column("Log and exp maps, quaternions", "rigid-maps", "SciPy"),
    Column("MDM classifier", "classification", "pyRiemann"),
    Column("k-means, from given centres", "kmeans-given", "pyRiemann"),
    Column("Cross-validated EEG decoder", "signal-folds", "pyRiemann"),
    Column("Connectome features", "signal-connectomes", "nilearn"),
    Column("Riemannian optimisation", "optimisation", "L-BFGS, default `tol`", peer="Pymanopt"),
    Column("Training an SPD network", "training", "256 of 22 → 16", peer="spd_learn"),
    Column("Fitting diffusion tensors", "tensor-fits", "DIPY WLS", peer="DIPY"),
    Column("Deformable registration", "warp-heads", "SyN's", peer="ANTs"),
    Column("Rigid registration of a series", "series", "speed", peer="SimpleITK"),
    Column("Landmark fit with covariance", "landmark-fits", "GTSAM, with marginals", peer="GTSAM"),
    Column("Pose graphs, with robust=False", "pose-graphs", "GTSAM", "Poses"),
    Column("Trajectory errors, ATE and RPE", "trajectories", "evo"),
    Column("Hand-eye calibration", "hand-eye-speed", "Shah", peer="OpenCV"),
    Column("Reading and writing files", "sweep-files", "usual", peer="the fastest"),
]
COVERAGE = [
    Column("A Fréchet mean", "coverage", "covered"),
    Column("A landmark fit", "landmark-calibration", "95% region covers"),
    Column("ICP, on range images", "scanner-noise", "covered"),
    Column("A rigid registration of images", "image-covariance", "95% region covers"),
    Column("A pose of a pose graph", "pose-graph-failures", "Truth in 95% region"),
    Column("The RMS position error of a trajectory", "trajectory-intervals", "Position RMS"),
    Column("A hand-eye calibration from 20 poses", "hand-eye-coverage", "20 poses"),
]
FALSE_ALARMS = [
    Column("`two_sample_test`", "false-alarms", "false alarms"),
    Column("The linear model", "linear-model", "False alarms"),
    Column("`group_test`, family-wise", "field-false-alarms", "fields with a false alarm"),
]


def speed() -> str:
    rows = []
    for column in SPEED:
        ratios = column.numbers("×")
        rows.append([column.link(), column.peer or column.header, str(len(ratios)), *map(times, _ends(ratios))])
    return table(["Task", "Peer", "Cases", "Worst", "Best"], rows)


def rates(title: str, columns: list[Column]) -> str:
    rows = []
    for column in columns:
        shares = column.numbers("%")
        rows.append([column.link(), str(len(shares)), *(f"{share:g}%" for share in _ends(shares))])
    return table([title, "Cases", "Lowest", "Highest"], rows)


def _ends(values: list[float]) -> tuple[float, float]:
    return min(values), max(values)


def _draw_sizes(axes: Axes) -> None:
    for column, marker in zip(BY_SIZE, "os^", strict=True):
        simulated = [(label, cell) for label, cell in column.cells() if label[0].isdigit()]
        sizes = [int(label.split("×")[-1]) for label, _ in simulated]
        ratios = [float(cell.rstrip("×").replace(",", "")) for _, cell in simulated]
        axes.loglog(sizes, ratios, marker=marker, markersize=4, label=column.task)
    axes.axhline(1, color="0.2", linewidth=1)
    ticks = [size for size in (2, 3, 8, 16, 32, 64, 128, 400) if size <= max(sizes)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.set(title="SPD matrices, against pyRiemann", xlabel="Rows of a matrix", ylabel="Speed-up")
    axes.legend(frameon=False)


def _draw_tasks(axes: Axes) -> None:
    for row, column in enumerate(SPEED):
        ratios = column.numbers("×")
        axes.semilogx(_ends(ratios), [row, row], color="C0", alpha=0.25, linewidth=6, solid_capstyle="round")
        axes.semilogx(ratios, [row] * len(ratios), "o", color="C0", markersize=4)
    axes.axvline(1, color="0.2", linewidth=1)
    axes.set_yticks(range(len(SPEED)), [f"{column.task} ({column.peer or column.header})" for column in SPEED])
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set(title="Each case of a task, against its peer", xlabel="Speed-up (left of 1×, the peer is faster)")


def chart() -> Figure:
    figure = Figure(figsize=(12, 4.8), layout="constrained")
    for draw, axes in zip((_draw_sizes, _draw_tasks), figure.subplots(1, 2), strict=True):
        draw(axes)
        axes.minorticks_off()
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    record.write("headline-speed", speed())
    record.write("headline-coverage", rates("The 95% region of", COVERAGE))
    record.write("headline-false-alarms", rates("False alarms at the 5% level", FALSE_ALARMS))
    chart().savefig(record.ROOT / "docs" / "images" / "benchmarks.png", dpi=100)


if __name__ == "__main__":
    main()
