"""Reading the files that hold points."""

from geodesica.io.dataset import Dataset, read_dataset
from geodesica.io.images import read_image, write_image
from geodesica.io.pose_graphs import PoseGraph, read_pose_graph, write_pose_graph
from geodesica.io.scans import read_dwi
from geodesica.io.tensors import read_tensors, write_tensors
from geodesica.io.trajectories import Trajectory, read_poses

__all__ = [
    "Dataset",
    "PoseGraph",
    "Trajectory",
    "read_dataset",
    "read_dwi",
    "read_image",
    "read_pose_graph",
    "read_poses",
    "read_tensors",
    "write_image",
    "write_pose_graph",
    "write_tensors",
]
