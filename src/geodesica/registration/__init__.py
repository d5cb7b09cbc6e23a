"""Rigid registration, with the covariance of the result."""

from geodesica.registration.graph.result import LoopConsistency, MultipleRegistration
from geodesica.registration.multiple import register_multiple
from geodesica.registration.result import Registration

__all__ = ["LoopConsistency", "MultipleRegistration", "Registration", "register_multiple"]
