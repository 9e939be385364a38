"""The base of the classes that are autograd functions in mmcv."""

from compat._shared.function import Function

__all__ = ["Function"]
