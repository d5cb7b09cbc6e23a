"""Invariant metrics on Lie groups."""
