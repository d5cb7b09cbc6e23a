"""Reading the files that hold points."""

from geodesica.io.dataset import Dataset, read_dataset
from geodesica.io.images import read_image, write_image
from geodesica.io.scans import read_dwi
from geodesica.io.tensors import read_tensors, write_tensors
from geodesica.io.trajectories import Trajectory, read_poses
from geodesica.io.tensors import open_tensors

__all__ = ["Dataset", "Trajectory", "open_tensors", "read_dataset", "read_dwi", "read_image", "read_poses", "read_tensors", "write_image", "write_tensors"]
