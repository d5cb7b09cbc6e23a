"""Rigid registration, with the covariance of the result, and deformable registration of images."""

from geodesica.imaging.deformation import Deformation
from geodesica.registration.closest_points import icp
from geodesica.registration.deformable import register_deformable
from geodesica.registration.frames import register_frames
from geodesica.registration.graph.result import LoopConsistency, MultipleRegistration
from geodesica.registration.images import register_images
from geodesica.registration.matching import match
from geodesica.registration.multiple import register_multiple
from geodesica.registration.points import register_points
from geodesica.registration.result import Matching, NoMatchError, Registration
from geodesica.registration.template import Template, build_template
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
    "LoopConsistency",
    "Matching",
    "MultipleRegistration",
    "NoMatchError",
    "Registration",
    "Template",
    "build_template",
    "compare_registrations",
    "estimate_bias",
    "icp",
    "match",
    "register_deformable",
    "register_frames",
    "register_images",
    "register_multiple",
    "register_points",
    "validate_registrations",
]
