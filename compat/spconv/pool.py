"""spconv 1's layers that take the maximum over windows of a sparse tensor."""

from typing import ClassVar

from compat._ops.sparse import PerAxis
from compat._shared.spconv1.pool import MaxPool
from compat.spconv._tensor import SparseConvTensor, check_sparse


class SparseMaxPool(MaxPool):
    """spconv 1's max pool, whose arguments are those of `spconv.pytorch.pool.SparseMaxPool`.

    It gives the largest of 0 and each window's rows. No `stride` means `kernel_size`.
    """

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        subm: bool = False,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(ndim, kernel_size, stride, padding, dilation, subm)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Pool each channel over every window that holds a site. New sites are sorted."""
        check_sparse(self, input)
        return self._pool(input, SparseConvTensor)


class _PoolWithFixedAxes(SparseMaxPool):
    """The constructor of the pools whose class fixes the number of axes."""

    _axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
    ) -> None:
        super().__init__(self._axes, kernel_size, stride, padding, dilation)


class SparseMaxPool2d(_PoolWithFixedAxes):
    """spconv 1's `SparseMaxPool` over two axes."""

    _axes = 2


class SparseMaxPool3d(_PoolWithFixedAxes):
    """spconv 1's `SparseMaxPool` over three axes."""

    _axes = 3
