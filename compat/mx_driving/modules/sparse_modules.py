"""The base class and the container of mx_driving's sparse layers."""

from compat._shared.spconv1.conv import is_sparse_conv
from compat._shared.spconv1.modules import RemoveGrid, SparseModule, ToDense, is_spconv_module
from compat._shared.spconv1.sequential import SparseSequential
from compat._shared.spconv1.tensor import SparseConvTensor

__all__ = [
    "RemoveGrid",
    "SparseConvTensor",
    "SparseModule",
    "SparseSequential",
    "ToDense",
    "is_sparse_conv",
    "is_spconv_module",
]
