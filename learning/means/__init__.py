"""Means, medians and other central points."""
