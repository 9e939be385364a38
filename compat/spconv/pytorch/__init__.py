"""The sparse tensor and the layers of `spconv.pytorch`.

A site is a cell of a sample's grid that holds a row of features. `SparseConvTensor` describes the
layout, and `conv.SparseConvolution` the arguments that the convolutions share.
"""

from torch import Tensor

from compat.spconv.pytorch import constants as constants
from compat.spconv.pytorch import cppcore as cppcore
from compat.spconv.pytorch import functional as functional
from compat.spconv.pytorch import hash as hash
from compat.spconv.pytorch import utils as utils
from compat.spconv.pytorch.conv import (
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseConvTranspose4d,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseInverseConv4d,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)
from compat.spconv.pytorch.core import SparseConvTensor
from compat.spconv.pytorch.identity import Identity
from compat.spconv.pytorch.modules import (
    SparseBatchNorm,
    SparseIdentity,
    SparseModule,
    SparseReLU,
    SparseSequential,
    assign_name_for_sparse_modules,
)
from compat.spconv.pytorch.ops import ConvAlgo
from compat.spconv.pytorch.pool import (
    SparseAvgPool1d,
    SparseAvgPool2d,
    SparseAvgPool3d,
    SparseGlobalAvgPool,
    SparseGlobalMaxPool,
    SparseMaxPool1d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseMaxPool4d,
)
from compat.spconv.pytorch.tables import AddTable, ConcatTable, JoinTable

__all__ = [
    "AddTable",
    "ConcatTable",
    "ConvAlgo",
    "Identity",
    "JoinTable",
    "RemoveGrid",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseBatchNorm",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseIdentity",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "assign_name_for_sparse_modules",
]


class ToDense(SparseModule):
    """A layer that turns a sparse tensor into a dense one."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        """Return `x` as `[batch_size, channels, *spatial_shape]`, with zeros in empty cells."""
        return x.dense()


class RemoveGrid(SparseModule):
    """A layer that drops a sparse tensor's `grid`, which no layer here reads."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Set `x.grid` to `None` in place, and return `x`."""
        x.grid = None
        return x
