"""This backend's kernels for attention."""
