"""mx_driving's sparse convolutions over three axes: strided, submanifold and inverse."""

from typing import ClassVar

from compat._ops.sparse import PerAxis
from compat._shared.spconv1.conv import SparseConvolution
from compat._shared.spconv1.modules import SparseModule
from compat._shared.spconv1.tensor import SparseConvTensor

__all__ = [
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvolution",
    "SparseInverseConv3d",
    "SparseModule",
    "SubMConv3d",
]


class _Conv3d(SparseConvolution):
    """The constructor of the 3D convolutions, whose subclasses fix the kind."""

    _subm: ClassVar[bool] = False
    _inverse: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        mode: str = "mmcv",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(
            3, *sizes, bias, self._subm, inverse=self._inverse, indice_key=indice_key, mode=mode
        )


class SparseConv3d(_Conv3d):
    """A sparse convolution over three axes, with an output wherever a window holds an input.

    An axis of `n` cells becomes
    `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1` cells, and the new sites
    are sorted. `SparseConvolution` describes the arguments and the weight.
    """


class SubMConv3d(_Conv3d):
    """A submanifold convolution over three axes, whose outputs lie at its input's sites.

    The rows keep their order, and the grid its shape. The kernel is centred on each site, so
    `stride` and `padding` are ignored. `SparseConvolution` describes the arguments and the weight.
    """

    _subm = True


class SparseInverseConv3d(_Conv3d):
    """An inverse convolution over three axes, which returns to an earlier layer's input sites.

    It runs backwards over the connections of the strided convolution that stored `indice_key`, so
    its own `stride`, `padding` and `dilation` are ignored. It needs that layer's `kernel_size`, and
    that layer's output sites in their order. `SparseConvolution` describes the arguments and the
    weight.
    """

    _inverse = True
