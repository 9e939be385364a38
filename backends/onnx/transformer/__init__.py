"""This backend's kernels for a transformer's layers."""
