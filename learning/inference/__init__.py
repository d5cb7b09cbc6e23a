"""Confidence regions, tests, outliers and the propagation of uncertainty."""
