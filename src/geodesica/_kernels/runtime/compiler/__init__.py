"""A shorter way through numba's compiler, for this package's functions alone. Nothing of numba's is changed.

These modules extend numba's private classes, so `jit` uses them only with the versions that they were tested on.
"""
