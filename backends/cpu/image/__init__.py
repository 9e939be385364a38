"""This backend's kernels for whole feature maps."""
