"""The variability of families of curves."""
