"""Kernels for curves and streamlines."""
