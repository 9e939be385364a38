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
    pass


class SubMConv3d(_Conv3d):
    _subm = True


class SparseInverseConv3d(_Conv3d):
    """It takes its stride and padding from the layer with its `indice_key`."""

    _inverse = True
