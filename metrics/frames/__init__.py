"""Subspaces, orthonormal frames and shapes."""
