"""The base of the classes that are autograd functions in mmcv."""

from compat._shared.function import Function, applied, is_altered

__all__ = ["Function", "applied", "is_altered"]
