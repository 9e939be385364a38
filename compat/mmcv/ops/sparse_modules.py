"""Containers of sparse layers."""

from typing import Any

from torch import nn

from compat.mx_driving.modules import sparse_modules as _shared
from compat.mx_driving.modules.sparse_conv import SparseConvolution
from compat.mx_driving.modules.sparse_modules import RemoveGrid, SparseModule, ToDense

__all__ = [
    "RemoveGrid",
    "SparseModule",
    "SparseSequential",
    "ToDense",
    "is_sparse_conv",
    "is_spconv_module",
]


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule)


def is_sparse_conv(module: nn.Module) -> bool:
    return isinstance(module, SparseConvolution)


class SparseSequential(_shared.SparseSequential):
    """Runs modules in turn. A plain module replaces its input's `features` in place."""

    def forward(self, input: Any) -> Any:
        return super().forward(input)

    def fused(self) -> "SparseSequential":
        return SparseSequential(*super().fused())
