"""Flat space and the sphere."""
