"""This backend's kernels for voxels."""
