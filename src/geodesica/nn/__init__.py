"""PyTorch layers for points of manifolds. They need the `torch` extra."""

from geodesica.nn.geometric import BatchNorm, Point, TangentSpace
from geodesica.nn.spd import BiMap, ReEig

__all__ = ["BatchNorm", "BiMap", "Point", "ReEig", "TangentSpace"]
