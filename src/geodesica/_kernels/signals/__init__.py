"""Covariances of time series."""
