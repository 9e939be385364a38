"""Tools for moving a codebase onto compat."""

from compat.migration._install import install

__all__ = ["install"]
