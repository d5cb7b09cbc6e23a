"""One matrix to a SIMD lane."""
