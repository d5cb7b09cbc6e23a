"""Draw the pictures of `geodesica demo`, `stats` and `compare`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pictures import data, save_command

from geodesica.manifolds import from_rotvec, to_quaternion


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
    save_command("demo.png", "demo")
    with TemporaryDirectory() as folder:
        trajectory = Path(folder, "simulated.txt")
        np.savetxt(trajectory, simulated_trajectory())
        save_command("stats.png", "stats", trajectory)
    design = "--tested position --categorical position --groups subject --only joint=wrist"
    save_command("test.png", "test", data("drill.csv"), *design.split())
    save_command("compare.png", "compare", data("emg_gestures.npz"), "--groups", "run")
