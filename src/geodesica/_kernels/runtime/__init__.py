"""Compilation, caching, threads and broadcasting."""
