"""Geodesic regression."""
