"""Sums, products and solvers that know no geometry."""
