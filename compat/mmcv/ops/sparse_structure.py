"""The sparse tensor, in the style of spconv 1: `features` can be assigned."""

from compat._ops.sparse.scatter_nd import scatter_nd
from compat.mx_driving.modules.sparse_structure import SparseConvTensor

__all__ = ["SparseConvTensor", "scatter_nd"]
