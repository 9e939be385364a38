"""What the kernels on graphs share."""
