"""This backend's kernels for FP8."""
