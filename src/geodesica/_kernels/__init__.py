"""Compiled loops: arrays in, arrays out. Nothing here validates its input."""
