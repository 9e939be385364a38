"""mmcv's layers that take the maximum over windows of a sparse tensor."""

from torch import Tensor

from compat._base.errors import BadTypeError
from compat._ops.sparse import Geometry, PerAxis
from compat._ops.sparse.tap_tables import tap_tables
from compat._shared.spconv1.pool import MaxPool
from compat.mmcv.ops._function import is_altered
from compat.mmcv.ops.sparse_functional import SparseMaxPoolFunction, indice_maxpool
from compat.mmcv.ops.sparse_structure import SparseConvTensor

__all__ = ["SparseMaxPool", "SparseMaxPool2d", "SparseMaxPool3d"]


class SparseMaxPool(MaxPool):
    """A max pool over any number of axes, which gives the largest of 0 and each window's rows.

    No result is negative, as in mmcv, and every input that equals its window's result gets the
    whole gradient. Each size below is one int for all axes or one for each, and counts cells.

    Args:
        ndim: The number of spatial axes.
        kernel_size: The window's size.
        stride: The step between windows.
        padding: The empty cells added at both ends of an axis.
        dilation: The spacing of the window's taps.
        subm: Whether to keep the input's sites, with an odd window centred on each. `stride` and
            `padding` are then ignored.
    """

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Pool each channel of a sparse tensor over every window that holds a site.

        Args:
            input: A tensor with `ndim` axes and features `[rows, channels]`.

        Returns:
            A tensor with features `[output rows, channels]` in the input's dtype, which shares the
                input's `indice_dict`. New sites are sorted, on a grid of the size that
                `get_conv_output_size` gives.
        """
        if not isinstance(input, SparseConvTensor):
            raise BadTypeError(f"input must be a SparseConvTensor, not {type(input).__name__}")
        return self._pool(input, SparseConvTensor)

    def _largest(self, features: Tensor, geometry: Geometry) -> Tensor:
        if not is_altered(SparseMaxPoolFunction):
            return super()._largest(features, geometry)
        sites, pairs, counts = tap_tables(geometry, self.kernel_size)
        return indice_maxpool(features, pairs, counts, sites.shape[0])


class SparseMaxPool2d(SparseMaxPool):
    """A `SparseMaxPool` over two axes, whose `stride` is 1 by default."""

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1
    ) -> None:
        super().__init__(2, kernel_size, stride, padding, dilation)


class SparseMaxPool3d(SparseMaxPool):
    """A `SparseMaxPool` over three axes, whose `stride` is 1 by default."""

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1
    ) -> None:
        super().__init__(3, kernel_size, stride, padding, dilation)
