"""Containers of sparse layers."""

from typing import Any

from torch import nn

from compat._shared.spconv1 import sequential as spconv1_sequential
from compat._shared.spconv1.conv import SparseConvolution
from compat._shared.spconv1.modules import RemoveGrid, SparseModule, ToDense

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


class SparseSequential(spconv1_sequential.SparseSequential):
    """Runs modules in turn. A plain module replaces its input's `features` in place."""

    def forward(self, input: Any) -> Any:
        return super().forward(input)

    def fused(self) -> "SparseSequential":
        return SparseSequential(*super().fused())
