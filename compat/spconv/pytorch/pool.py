"""Pooling over windows, and over whole samples."""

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
        check_sparse(type(self).__name__, input)
        build = sparse.submanifold_geometry if self.subm else sparse.strided_geometry
        output = self._run_over_window(input, build, partial(self._pool, input.features))
        self._count_voxels(output)
        return output

    def _pool(self, features: Tensor, geometry: Geometry) -> Tensor:
        raise NotImplementedError


class SparseMaxPool(_Pool):
    """The largest of 0 and each window's rows."""

    def _pool(self, features: Tensor, geometry: Geometry) -> Tensor:
        return sparse.sparse_max_pool(features, geometry)


class SparseAvgPool(_Pool):
    """The mean of the rows in each window. Empty sites do not count."""

    def _pool(self, features: Tensor, geometry: Geometry) -> Tensor:
        return sparse.sparse_avg_pool(features, geometry)


class _PoolWithFixedAxes(_Pool):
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
    _axes = 1


class SparseMaxPool2d(_PoolWithFixedAxes, SparseMaxPool):
    _axes = 2


class SparseMaxPool3d(_PoolWithFixedAxes, SparseMaxPool):
    _axes = 3


class SparseMaxPool4d(_PoolWithFixedAxes, SparseMaxPool):
    _axes = 4


class SparseAvgPool1d(_PoolWithFixedAxes, SparseAvgPool):
    _axes = 1


class SparseAvgPool2d(_PoolWithFixedAxes, SparseAvgPool):
    _axes = 2


class SparseAvgPool3d(_PoolWithFixedAxes, SparseAvgPool):
    _axes = 3


class SparseGlobalMaxPool(SparseModule):
    """Each sample's maximum, as a plain `[batch_size, channels]` tensor."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        check_sparse(type(self).__name__, input)
        return sparse.global_max_pool(input.features, input.indices, *input._extent())


class SparseGlobalAvgPool(SparseModule):
    """Each sample's mean, as a plain `[batch_size, channels]` tensor."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        check_sparse(type(self).__name__, input)
        return sparse.global_avg_pool(input.features, input.indices, *input._extent())
