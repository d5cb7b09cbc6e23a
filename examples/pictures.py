"""Redraw the pictures of the manual."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from geodesica.manifolds import from_rotvec, to_quaternion

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def geodesica(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "geodesica", *map(str, arguments)], check=True)


def simulated_trajectory() -> np.ndarray:
    """A camera that sways along a figure of eight, with five glitches, as rows of a TUM file."""
    rng, times = np.random.default_rng(0), np.linspace(0, 60, 1500)
    positions = np.column_stack([np.sin(times / 3), 0.5 * np.sin(2 * times / 3), 0.1 * np.sin(times)])
    rotvecs = 0.15 * positions[:, ::-1] + rng.normal(scale=0.03, size=positions.shape)
    rotvecs[rng.integers(len(times), size=5)] += rng.normal(scale=0.2, size=(5, 3))
    return np.column_stack(
        [times, positions + rng.normal(scale=0.01, size=positions.shape), to_quaternion(from_rotvec(rotvecs))]
    )


if __name__ == "__main__":
    geodesica("demo", "--plot", IMAGES / "demo.png")
    with TemporaryDirectory() as folder:
        trajectory = Path(folder, "simulated.txt")
        np.savetxt(trajectory, simulated_trajectory())
        geodesica("stats", trajectory, "--plot", IMAGES / "stats.png")
    geodesica("compare", DATA / "spd" / "emg_gestures.npz", "--groups", "run", "--plot", IMAGES / "compare.png")
