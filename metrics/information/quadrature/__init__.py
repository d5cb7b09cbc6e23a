"""Rules that integrate over the support of a distribution."""
