"""Rigid registration, with the covariance of the result."""

from geodesica.registration.result import Registration

__all__ = ["Registration"]
