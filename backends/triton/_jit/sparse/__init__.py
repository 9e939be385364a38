"""The Triton programs for sparse convolution and pooling."""
