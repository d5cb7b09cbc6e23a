"""Metrics and connections on families of probability distributions."""
