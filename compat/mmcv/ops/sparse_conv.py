"""Sparse convolutions whose `weight` is `[*kernel, in, out]`."""

import warnings
from typing import Any, ClassVar

from compat._ops import sparse
from compat._ops.sparse import PerAxis
from compat._shared.spconv1 import conv as spconv1_conv
from compat._shared.spconv1.placement import Placement, convolve
from compat.mmcv.ops.sparse_structure import SparseConvTensor

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


class SparseConvolution(spconv1_conv.SparseConvolution):
    """The base of every convolution. As in mmcv, a kernel of one tap keeps its input's sites."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        if not isinstance(input, SparseConvTensor):
            raise TypeError(f"input must be a SparseConvTensor, not {type(input).__name__}")
        if self.conv1x1:
            output = self._pointwise(input)
        else:
            self._warn_if_key_has_another_kernel(input.find_indice_pair(self.indice_key))
            output = super().forward(input)
        output.indice_dict, output.grid = input.indice_dict, input.grid
        return output

    def _pointwise(self, x: SparseConvTensor) -> SparseConvTensor:
        geometry = sparse.submanifold_geometry(
            x.indices, *x._extent(), sparse.window_of(self), x._carried
        )
        features = convolve(x.features, self.weight, self.bias, geometry)
        output = SparseConvTensor(features, x.indices, x.spatial_shape, x.batch_size)
        output._place(x.indices, geometry._in_sites)
        return output

    def _warn_if_key_has_another_kernel(self, known: object) -> None:
        if self.inverse or not isinstance(known, Placement):
            return
        if list(known.geometry.window.size) != self.kernel_size:
            warnings.warn(
                "layers with different kernel sizes share an indice_key. mmcv gives them all the "
                "first one's neighbours and compat gives each its own, so weights that were "
                "trained with mmcv give other results",
                stacklevel=1,
            )


class _ConvWithFixedAxes(SparseConvolution):
    _axes: ClassVar[int]
    _kind_options: ClassVar[dict[str, Any]] = {}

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
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(self._axes, *sizes, bias, indice_key=indice_key, **self._kind_options)


class _Submanifold(_ConvWithFixedAxes):
    _kind_options: ClassVar[dict[str, Any]] = {"subm": True}


class _Transposed(_ConvWithFixedAxes):
    _kind_options: ClassVar[dict[str, Any]] = {"transposed": True}


class _Inverse(SparseConvolution):
    """It takes its stride and padding from the layer with its `indice_key`."""

    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: str | None = None,
        bias: bool = True,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size
        super().__init__(self._axes, *sizes, bias=bias, inverse=True, indice_key=indice_key)


class SparseConv2d(_ConvWithFixedAxes):
    _axes = 2


class SparseConv3d(_ConvWithFixedAxes):
    _axes = 3


class SparseConv4d(_ConvWithFixedAxes):
    _axes = 4


class SubMConv2d(_Submanifold):
    _axes = 2


class SubMConv3d(_Submanifold):
    _axes = 3


class SubMConv4d(_Submanifold):
    _axes = 4


class SparseConvTranspose2d(_Transposed):
    _axes = 2


class SparseConvTranspose3d(_Transposed):
    _axes = 3


class SparseInverseConv2d(_Inverse):
    _axes = 2


class SparseInverseConv3d(_Inverse):
    _axes = 3
