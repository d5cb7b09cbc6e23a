"""Rigid registration, with the covariance of the result, and deformable registration of images."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that points and poses do not wait for the code of images.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
