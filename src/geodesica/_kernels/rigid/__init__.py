"""Kernels for rotations and rigid transforms."""
