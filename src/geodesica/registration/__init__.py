"""Rigid registration, with the covariance of the result."""

from geodesica.registration.images import register_images
from geodesica.registration.result import Registration

__all__ = ["Registration", "register_images"]
