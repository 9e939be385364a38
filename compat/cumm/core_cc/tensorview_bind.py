"""The names in cumm's compiled module that pickles of spconv's layers hold."""

from compat.cumm.tensorview.gemm import Activation

__all__ = ["Activation"]
