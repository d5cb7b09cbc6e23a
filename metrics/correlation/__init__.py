"""Metrics on correlation matrices."""
