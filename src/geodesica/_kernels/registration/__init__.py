"""Kernels for rigid fits, clouds and pose graphs."""
