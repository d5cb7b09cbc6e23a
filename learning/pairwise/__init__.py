"""Distances and kernels, for the estimators of scikit-learn that take them precomputed."""
