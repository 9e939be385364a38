"""This backend's kernels for reductions over groups of rows."""
