"""The base of the sparse modules of mmcv and mx_driving, and two layers without weights."""

from torch import Tensor, nn

from compat._shared.spconv1.tensor import SparseConvTensor


class SparseModule(nn.Module):
    """The base of modules to which `SparseSequential` gives the whole sparse tensor.

    Derive your own blocks from it, or they get only the features.
    """


class ToDense(SparseModule):
    """A layer that turns a sparse tensor into a dense one."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        """Return `x` as `[batch_size, channels, *spatial_shape]`, with zeros in empty cells."""
        return x.dense()


class RemoveGrid(SparseModule):
    """A layer that drops a sparse tensor's `grid`, which changes no result."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Set `x.grid` to `None` in place, and return `x`."""
        x.grid = None
        return x


def is_spconv_module(module: nn.Module) -> bool:
    """Return whether `module` is a `SparseModule`, which gets the whole sparse tensor."""
    return isinstance(module, SparseModule)
