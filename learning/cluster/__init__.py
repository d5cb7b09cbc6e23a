"""K-means and Gaussian mixtures."""
