"""The sparse tensor, in the style of spconv 1: `features` can be assigned."""

from compat._ops.sparse.scatter_nd import scatter_nd
from compat._shared.spconv1.tensor import SparseConvTensor

__all__ = ["SparseConvTensor", "scatter_nd"]
