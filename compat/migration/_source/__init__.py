"""Reads a codebase without importing it, for `scan` and `migrate` alike."""
