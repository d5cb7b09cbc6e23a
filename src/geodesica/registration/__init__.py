"""Rigid registration, with the covariance of the result, and deformable registration of images."""

from geodesica.imaging.deformation import Deformation
from geodesica.registration.closest_points import icp
from geodesica.registration.deformable import register_deformable
from geodesica.registration.extremal import ExtremalPoints, extremal_points
from geodesica.registration.features import FeatureMatching, register_features
from geodesica.registration.frames import register_frames
from geodesica.registration.graph.result import LoopConsistency, MultipleRegistration
from geodesica.registration.hand_eye import HandEye, calibrate_hand_eye
from geodesica.registration.images import register_images
from geodesica.registration.matching import match
from geodesica.registration.multiple import register_multiple
from geodesica.registration.points import register_points
from geodesica.registration.pose_errors import ErrorIntervals, PoseErrors
from geodesica.registration.result import Matching, NoMatchError, Registration
from geodesica.registration.series import SeriesRegistration, register_series
from geodesica.registration.template import Template, build_template
from geodesica.registration.trajectories import TrajectoryComparison, compare_trajectories
from geodesica.registration.validation import (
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
