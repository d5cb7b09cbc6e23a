"""Metrics whose geodesics are found numerically, and the solvers that find them."""
