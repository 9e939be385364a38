"""mmcv's sparse tensor, whose `features` can be assigned, and `scatter_nd`."""

from compat._ops.sparse.scatter_nd import scatter_nd
from compat._shared.spconv1.tensor import SparseConvTensor

__all__ = ["SparseConvTensor", "scatter_nd"]
