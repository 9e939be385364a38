"""This backend's kernels for sparse convolution and pooling."""
