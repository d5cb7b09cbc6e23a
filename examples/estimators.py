"""Draw the pictures of getting started, of the distributions and of data larger than memory."""

import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from pictures import save

from geodesica.learning import RiemannianGaussian, TangentPCA, Uniform, WrappedGaussian
from geodesica.manifolds import SO3, SPD, from_rotvec
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean
from geodesica.plot import draw_ellipsoids


def modes() -> Figure:
    tensors, steps = SPD(3).random_point(500, random_state=0), np.linspace(-2, 2, 9)
    kinds = [Euclidean, AffineInvariant]
    figure = Figure((10, 2.6), layout="constrained")
    axes = figure.add_subplot()
    draw_ellipsoids(axes, [TangentPCA(kind(SPD(3))).fit(tensors).mode(0, steps) for kind in kinds])
    axes.set_xticks(range(9), [f"{step:+g}σ".replace("-", "−") if step else "mean" for step in steps])
    axes.set_yticks(range(len(kinds)), [kind.__name__ for kind in kinds])
    axes.tick_params(length=0)
    return figure


def laws() -> Figure:
    """Isotropic laws on SO(3), where the rotations by θ fill an area of 16π·sin²(θ/2)."""
    metric, angles = BiInvariant(SO3()), np.linspace(0, 3.14, 200)
    rotations, area = from_rotvec(np.outer(angles, [0, 0, 1])), 16 * np.pi * np.sin(angles / 2) ** 2
    figure = Figure((11, 3.2), layout="constrained")
    for axes, variance in zip(figure.subplots(1, 3, sharey=True), (0.2, 0.7, 1.5), strict=True):
        gaussians = [
            kind.from_moments(metric, np.eye(3), variance * np.eye(3)) for kind in (RiemannianGaussian, WrappedGaussian)
        ]
        for law, style in zip([*gaussians, Uniform(metric)], ("-", "--", ":"), strict=True):
            axes.plot(np.degrees(angles), area * np.exp(law.score_samples(rotations)), style, label=type(law).__name__)
        axes.set(title=f"Variance {variance} on each axis", xlabel="angle (°)", xticks=range(0, 181, 45))
    figure.axes[0].set_ylabel("density per radian")
    figure.axes[0].legend(frameon=False)
    return figure


def chunks() -> Figure:
    metric, counts = AffineInvariant(SPD(3)), np.array([0.5, 1, 2, 4, 8])
    peaks: dict[str, list[float]] = {"loaded whole": [], "as a memory map": []}
    with TemporaryDirectory() as folder:
        path = Path(folder, "tensors.npy")
        for millions in counts:
            np.save(path, SPD(3).random_point(int(1e6 * millions), random_state=0))
            for found, mode in zip(peaks.values(), (None, "r"), strict=True):
                tracemalloc.start()
                TangentPCA(metric).fit(np.load(path, mmap_mode=mode))
                found.append(tracemalloc.get_traced_memory()[1] / 1e6)
                tracemalloc.stop()
    figure = Figure((7, 3.2), layout="constrained")
    axes = figure.add_subplot(title="TangentPCA", xlabel="millions of 3×3 tensors", ylabel="peak allocation (MB)")
    for name, found in peaks.items():
        axes.plot(counts, found, "o-", label=name)
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    save(modes(), "modes.png")
    save(laws(), "laws.png")
    save(chunks(), "chunks.png")
