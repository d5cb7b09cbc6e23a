"""Reading the files that hold points."""

from geodesica.io.dataset import Dataset, read_dataset
from geodesica.io.trajectories import Trajectory, read_poses

__all__ = ["Dataset", "Trajectory", "read_dataset", "read_poses"]
