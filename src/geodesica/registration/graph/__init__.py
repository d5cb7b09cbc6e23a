"""The parts of `register_multiple`."""
