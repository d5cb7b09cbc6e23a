"""Images whose voxels are points of a manifold, such as diffusion tensors."""

from geodesica.imaging.field import Field

__all__ = ["Field"]
