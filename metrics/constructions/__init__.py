"""Metrics that are built from other metrics, or from a group's action."""
