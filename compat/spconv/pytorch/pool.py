"""Layers that pool a sparse tensor over windows, or over whole samples."""

from functools import partial
from typing import ClassVar

from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import Geometry, PerAxis
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch._operands import check_sparse
from compat.spconv.pytorch._windowed import WindowedModule
from compat.spconv.pytorch.core import SparseConvTensor
from compat.spconv.pytorch.modules import SparseModule


class _Pool(WindowedModule):
    """The base of the windowed pools, whose subclasses say how a window's rows are reduced."""

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis | None = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        window = sparse.make_window(ndim, kernel_size, stride, padding, dilation)
        super().__init__(window, subm, indice_key, algo, record_voxel_count, name)
        if record_voxel_count and not subm:
            self._add_voxel_count()

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Pool each channel of a sparse tensor over every window that holds a site.

        Args:
            input: A tensor with `ndim` axes and features `[rows, channels]`.

        Returns:
            A tensor with features `[output rows, channels]` in the input's dtype. Its sites and
                grid are those that a convolution with the same window would give.
        """
        check_sparse(type(self).__name__, input)
        build = sparse.submanifold_geometry if self.subm else sparse.strided_geometry
        output = self._run_over_window(input, build, partial(self._pool, input.features))
        self._count_voxels(output)
        return output

    def _pool(self, features: Tensor, geometry: Geometry) -> Tensor:
        raise NotImplementedError


class SparseMaxPool(_Pool):
    """A max pool over any number of axes, which gives the largest of 0 and each window's rows.

    No result is negative, as in spconv, and every input that equals its window's result gets the
    whole gradient. Each size below is one int for all axes or one for each, and counts cells.

    Args:
        ndim: The number of spatial axes.
        kernel_size: The window's size.
        stride: The step between windows. `None` means `kernel_size`.
        padding: The empty cells added at both ends of an axis.
        dilation: The spacing of the window's taps.
        indice_key: The name under which the output's `indice_dict` holds this layer's sites, so
            that an inverse convolution can return to them.
        subm: Whether to keep the input's sites, with an odd window centred on each. `stride` and
            `padding` are then ignored.
        algo: The algorithm to ask of an installed spconv. Other backends ignore it.
        record_voxel_count: Whether to keep the most output rows seen, for `get_max_num_voxels`. It
            is ignored with `subm`.
        name: A label, which changes nothing.
    """

    def _pool(self, features: Tensor, geometry: Geometry) -> Tensor:
        return sparse.sparse_max_pool(features, geometry)


class SparseAvgPool(_Pool):
    """An average pool over any number of axes, which gives the mean of each window's rows.

    Empty cells do not count. The arguments are those of `SparseMaxPool`.
    """

    def _pool(self, features: Tensor, geometry: Geometry) -> Tensor:
        return sparse.sparse_avg_pool(features, geometry)


class _PoolWithFixedAxes(_Pool):
    """The constructor of the pools whose class fixes the number of axes."""

    _axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._axes,
            kernel_size,
            stride,
            padding,
            dilation,
            indice_key,
            algo=algo,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class SparseMaxPool1d(_PoolWithFixedAxes, SparseMaxPool):
    """A `SparseMaxPool` over one axis, whose `stride` is `kernel_size` by default."""

    _axes = 1


class SparseMaxPool2d(_PoolWithFixedAxes, SparseMaxPool):
    """A `SparseMaxPool` over two axes, whose `stride` is `kernel_size` by default."""

    _axes = 2


class SparseMaxPool3d(_PoolWithFixedAxes, SparseMaxPool):
    """A `SparseMaxPool` over three axes, whose `stride` is `kernel_size` by default."""

    _axes = 3


class SparseMaxPool4d(_PoolWithFixedAxes, SparseMaxPool):
    """A `SparseMaxPool` over four axes, whose `stride` is `kernel_size` by default."""

    _axes = 4


class SparseAvgPool1d(_PoolWithFixedAxes, SparseAvgPool):
    """A `SparseAvgPool` over one axis, whose `stride` is `kernel_size` by default."""

    _axes = 1


class SparseAvgPool2d(_PoolWithFixedAxes, SparseAvgPool):
    """A `SparseAvgPool` over two axes, whose `stride` is `kernel_size` by default."""

    _axes = 2


class SparseAvgPool3d(_PoolWithFixedAxes, SparseAvgPool):
    """A `SparseAvgPool` over three axes, whose `stride` is `kernel_size` by default."""

    _axes = 3


class SparseGlobalMaxOrAvgPool(SparseModule):
    """A pool that takes each channel's maximum or mean over all the rows of a sample.

    Args:
        is_mean: Whether to take the mean, in which empty cells do not count.
        name: A label, which changes nothing.
    """

    is_mean: bool

    def __init__(self, is_mean: bool, name: str | None = None) -> None:
        super().__init__(name)
        self.is_mean = is_mean

    def forward(self, input: SparseConvTensor) -> Tensor:
        """Return each sample's maxima or means, as a plain `[batch_size, channels]` tensor.

        A sample without rows gives zeros. Maxima may be negative, and of equal rows the first gets
        the gradient.
        """
        check_sparse(type(self).__name__, input)
        pool = sparse.global_avg_pool if self.is_mean else sparse.global_max_pool
        return pool(input.features, input.indices, *input._extent())


class SparseGlobalMaxPool(SparseGlobalMaxOrAvgPool):
    """A pool that takes each channel's maximum over all the rows of a sample."""

    is_mean = False  # Old pickles lack it.

    def __init__(self, name: str | None = None) -> None:
        super().__init__(False, name)


class SparseGlobalAvgPool(SparseGlobalMaxOrAvgPool):
    """A pool that takes each channel's mean over all the rows of a sample."""

    is_mean = True  # Old pickles lack it.

    def __init__(self, name: str | None = None) -> None:
        super().__init__(True, name)
