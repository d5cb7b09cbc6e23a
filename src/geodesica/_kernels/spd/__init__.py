"""Kernels for positive-definite matrices."""
