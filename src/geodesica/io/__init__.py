"""Readers and writers of images, tensors, transforms, trajectories, pose graphs, point clouds and curves."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that reading poses does not wait for the code of images.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
