"""This backend's kernels for regions of interest."""
