"""PyTorch layers for points of manifolds. They need the `torch` extra."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "geodesica.nn needs PyTorch. Install it with: pip install 'geodesica[torch]'", name="torch"
    )

from geodesica.nn.geometric import BatchNorm, Point, TangentSpace
from geodesica.nn.spd import BiMap, ReEig

__all__ = ["BatchNorm", "BiMap", "Point", "ReEig", "TangentSpace"]
