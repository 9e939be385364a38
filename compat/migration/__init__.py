"""Tools for moving a codebase onto compat."""

from compat.migration._from_python import install

__all__ = ["install"]
