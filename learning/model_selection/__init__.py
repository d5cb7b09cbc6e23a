"""Choosing a metric by cross-validation."""
