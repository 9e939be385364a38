"""This backend's kernels for dense convolutions."""
