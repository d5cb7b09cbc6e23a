"""Pennec's three naive means of rotations beside the Fréchet mean."""

import numpy as np
from matplotlib.figure import Figure
from pictures import data, save

from geodesica.manifolds import SO3, from_quaternion, from_rotvec, to_quaternion, to_rotvec
from geodesica.metrics import BiInvariant

METRIC = BiInvariant(SO3())
NAIVE_MEANS = {
    "matrices": lambda rotations: SO3().projection(rotations.mean(axis=0)),
    "quaternions": lambda rotations: from_quaternion(to_quaternion(rotations).mean(axis=0)),
    "rotation vectors": lambda rotations: from_rotvec(to_rotvec(rotations).mean(axis=0)),
}


def gaps(rotations: np.ndarray) -> np.ndarray:
    """Degrees from each naive mean to the Fréchet mean."""
    return np.degrees(METRIC.dist([mean(rotations) for mean in NAIVE_MEANS.values()], METRIC.mean(rotations)))


def drill_joints() -> dict[str, np.ndarray]:
    rows = np.genfromtxt(
        data("drill.csv"), delimiter=",", names=True, dtype=None, encoding="utf-8", missing_values="NA"
    )
    quaternions = np.column_stack([rows[f"Q{k}"] for k in range(1, 5)])
    complete = np.isfinite(quaternions).all(axis=1)
    return {
        joint: from_quaternion(quaternions[complete & (rows["Joint"] == joint)], scalar_first=True)
        for joint in ("Wrist", "Elbow", "Shoulder")
    }


def draw(samples: dict[str, np.ndarray]) -> Figure:
    """The same samples in world frames that are turned more and more, which a mean should simply follow."""
    figure, angles = Figure((3.4 * len(samples) + 0.6, 3.6), layout="constrained"), np.arange(0, 361, 2)
    panels = figure.subplots(1, len(samples), sharey=True, squeeze=False)[0]
    for axes, (name, rotations) in zip(panels, samples.items(), strict=True):
        curves = np.array([gaps(from_rotvec([0, 0, angle]) @ rotations) for angle in np.radians(angles)])
        rms = np.degrees(METRIC.fit_mean(rotations).variance ** 0.5)
        print(
            f"{name}: {len(rotations)}, RMS {rms:.0f}°, as given {curves[0].round(1)}, worst {curves.max(0).round(1)}"
        )
        axes.semilogy(angles, curves, label=list(NAIVE_MEANS))
        axes.set(title=f"{name} (RMS {rms:.0f}°)", xlabel="turn of the world frame (°)", xticks=range(0, 361, 90))
    panels[0].set_ylabel("distance from the Fréchet mean (°)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, title="Average of")
    return figure


if __name__ == "__main__":
    simulated = {"Simulated": from_rotvec(np.random.default_rng(0).normal(scale=0.3, size=(50, 3)))}
    save(draw(simulated | drill_joints()), "naive-means.png")
