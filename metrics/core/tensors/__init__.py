"""Metrics on PyTorch tensors. These modules are imported only when one arrives."""
