"""Readers and writers of images, tensors, transforms, trajectories, pose graphs, point clouds and curves."""

from geodesica.io.curves import read_curves, read_study
from geodesica.io.dataset import Dataset, read_dataset
from geodesica.io.deformations import read_deformation, write_deformation
from geodesica.io.images import read_image, write_image
from geodesica.io.point_tables import Landmarks
from geodesica.io.points import read_landmarks, read_points
from geodesica.io.pose_graphs import PoseGraph, read_pose_graph, write_pose_graph
from geodesica.io.proteins import read_frames
from geodesica.io.scans import read_dwi
from geodesica.io.tensors import open_tensors, read_tensors, write_tensors
from geodesica.io.trajectories import Trajectory, read_poses
from geodesica.io.transforms import read_transform, write_transform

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
