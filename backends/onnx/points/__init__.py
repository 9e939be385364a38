"""This backend's kernels for point clouds."""
