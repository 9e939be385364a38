"""The base class and the container of mmcv's sparse layers."""

from typing import Any

from compat._shared.spconv1 import sequential as spconv1_sequential
from compat._shared.spconv1.conv import is_sparse_conv
from compat._shared.spconv1.modules import RemoveGrid, SparseModule, ToDense, is_spconv_module

__all__ = [
    "RemoveGrid",
    "SparseModule",
    "SparseSequential",
    "ToDense",
    "is_sparse_conv",
    "is_spconv_module",
]


class SparseSequential(spconv1_sequential.SparseSequential):
    """A container that runs sparse layers and plain torch modules in turn.

    A `SparseModule` gets the whole sparse tensor. Any other module gets its features,
    `[rows, channels]`, and its result replaces them in place. So a plain module that comes first
    changes the caller's tensor.

    Args:
        *args: The modules in order, or one `OrderedDict` of them by name.
        **kwargs: Further modules by name, which run after those.
    """

    def forward(self, input: Any) -> Any:
        """Run the modules in turn, and return the last one's output.

        Args:
            input: Usually a `SparseConvTensor`. Any other value, such as the output of `ToDense`,
                goes to the next module as it is.
        """
        return super().forward(input)

    def fused(self) -> "SparseSequential":
        """Return a new container in which batch norms are folded into the convolutions.

        A `BatchNorm1d` is folded if it directly follows a convolution and tracks running
        statistics. The result is for inference. Those convolutions are copies, the other modules
        are shared with this container, and all are named by their new places.
        """
        return SparseSequential(*super().fused())
