"""The primitives of the built-in geometries, each defined by a formula for NumPy and PyTorch alike.

Arrays and CPU tensors go to the kernel that accelerates a formula. Like the kernels, nothing here validates.
"""
