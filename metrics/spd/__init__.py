"""Metrics on positive-definite matrices."""
