"""Kernels for unit vectors."""
