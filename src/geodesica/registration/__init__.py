"""Rigid registration, with the covariance of the result."""

from geodesica.registration.points import register_points
from geodesica.registration.result import Registration

__all__ = ["Registration", "register_points"]
