"""What estimators share: checks, and samples in memory or in chunks."""
