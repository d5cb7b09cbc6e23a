from .curves import read_curves, read_study
from .dataset import Dataset, read_dataset
from .deformations import read_deformation, write_deformation
from .images import read_image, write_image
from .point_tables import Landmarks
from .points import read_landmarks, read_points
from .pose_graphs import PoseGraph, read_pose_graph, write_pose_graph
from .proteins import read_frames
from .scans import read_dwi
from .tensors import open_tensors, read_tensors, write_tensors
from .trajectories import Trajectory, read_poses
from .transforms import read_transform, write_transform

__all__ = [
    "Dataset",
    "Landmarks",
    "PoseGraph",
    "Trajectory",
    "open_tensors",
    "read_curves",
    "read_dataset",
    "read_deformation",
    "read_dwi",
    "read_frames",
    "read_image",
    "read_landmarks",
    "read_points",
    "read_pose_graph",
    "read_poses",
    "read_study",
    "read_tensors",
    "read_transform",
    "write_deformation",
    "write_image",
    "write_pose_graph",
    "write_tensors",
    "write_transform",
]
