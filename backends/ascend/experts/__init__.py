"""This backend's kernels for a mixture of experts."""
