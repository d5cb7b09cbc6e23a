"""Minimising a function on a manifold."""

from geodesica.optimize.api import minimize

__all__ = ["minimize"]
