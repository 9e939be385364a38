"""The base class and the container of spconv 1's layers."""

from typing import Any

from compat._shared.spconv1 import sequential as spconv1_sequential
from compat._shared.spconv1.conv import SparseConvolution
from compat._shared.spconv1.modules import SparseModule

__all__ = ["SparseModule", "SparseSequential", "is_sparse_conv", "is_spconv_module"]


class SparseSequential(spconv1_sequential.SparseSequential):
    """spconv 1's container, which runs sparse layers and plain torch modules in turn.

    A `SparseModule` gets the whole sparse tensor. Any other module gets its features, and its
    result replaces them in place. The arguments are those of `spconv.pytorch.SparseSequential`.
    """

    def forward(self, input: Any) -> Any:
        """Run the modules in turn on `input`, and return the last one's output."""
        return super().forward(input)

    def fused(self) -> "SparseSequential":
        """Return a container for inference, with each batch norm folded into its convolution."""
        return SparseSequential(*super().fused())


def is_spconv_module(module: object) -> bool:
    """Return whether spconv 1's `SparseSequential` gives `module` the whole sparse tensor."""
    return isinstance(module, SparseModule)


def is_sparse_conv(module: object) -> bool:
    """Return whether `module` is a convolution with the weights of spconv 1."""
    return isinstance(module, SparseConvolution)
