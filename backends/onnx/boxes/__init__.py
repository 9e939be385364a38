"""This backend's kernels for box overlaps and suppression."""
