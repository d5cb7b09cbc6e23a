"""Probability distributions, and the integrals that normalise them."""
