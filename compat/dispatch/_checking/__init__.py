"""Compares kernels with trusted ones: on samples, on real calls, and under `shadow`."""
