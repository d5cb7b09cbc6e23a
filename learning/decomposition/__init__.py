"""Tangent coordinates and principal modes."""
