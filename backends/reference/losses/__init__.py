"""This backend's kernels for losses."""
