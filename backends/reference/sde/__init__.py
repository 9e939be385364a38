"""This backend's kernels for the SDE step."""
