"""Rigid registration, with the covariance of the result."""

from geodesica.registration.frames import register_frames
from geodesica.registration.points import register_points
from geodesica.registration.result import Registration
from geodesica.registration.validation import Bias, compare_registrations, estimate_bias, validate_registrations

__all__ = [
    "Bias",
    "Registration",
    "compare_registrations",
    "estimate_bias",
    "register_frames",
    "register_points",
    "validate_registrations",
]
