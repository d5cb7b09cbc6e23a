"""Images whose voxels are points of a manifold, such as diffusion tensors."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that a `Field` does not wait for SciPy's optimisers.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
