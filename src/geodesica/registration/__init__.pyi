from .closest_points import icp
from .deformable import Deformation, register_deformable
from .extremal import ExtremalPoints, extremal_points
from .features import FeatureMatching, register_features
from .frames import register_frames
from .graph.result import LoopConsistency, MultipleRegistration
from .hand_eye import HandEye, calibrate_hand_eye
from .images import register_images
from .matching import match
from .multiple import register_multiple
from .points import register_points
from .pose_errors import ErrorIntervals, PoseErrors
from .result import Matching, NoMatchError, Registration
from .series import SeriesRegistration, register_series
from .template import Template, build_template
from .trajectories import TrajectoryComparison, compare_trajectories
from .validation import (
    Bias,
    Comparison,
    compare_registrations,
    estimate_bias,
    validate_registrations,
)

__all__ = [
    "Bias",
    "Comparison",
    "Deformation",
    "ErrorIntervals",
    "ExtremalPoints",
    "FeatureMatching",
    "HandEye",
    "LoopConsistency",
    "Matching",
    "MultipleRegistration",
    "NoMatchError",
    "PoseErrors",
    "Registration",
    "SeriesRegistration",
    "Template",
    "TrajectoryComparison",
    "build_template",
    "calibrate_hand_eye",
    "compare_registrations",
    "compare_trajectories",
    "estimate_bias",
    "extremal_points",
    "icp",
    "match",
    "register_deformable",
    "register_features",
    "register_frames",
    "register_images",
    "register_multiple",
    "register_points",
    "register_series",
    "validate_registrations",
]
