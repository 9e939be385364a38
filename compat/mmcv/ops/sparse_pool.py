"""Sparse max pooling. As in mmcv, no result is below 0."""

from compat._ops import sparse
from compat._ops.sparse import PerAxis
from compat.mmcv.ops.sparse_modules import SparseModule
from compat.mmcv.ops.sparse_structure import SparseConvTensor

__all__ = ["SparseMaxPool", "SparseMaxPool2d", "SparseMaxPool3d"]


class SparseMaxPool(SparseModule):
    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        subm: bool = False,
    ) -> None:
        super().__init__()
        window = sparse.make_window(ndim, kernel_size, stride, padding, dilation)
        self.ndim, self.subm = ndim, subm
        self.kernel_size, self.stride = list(window.size), list(window.stride)
        self.padding, self.dilation = list(window.padding), list(window.dilation)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        if not isinstance(input, SparseConvTensor):
            raise TypeError(f"input must be a SparseConvTensor, not {type(input).__name__}")
        window = sparse.window_of(self)
        build = sparse.submanifold_geometry if self.subm else sparse.strided_geometry
        geometry = build(input.indices, *input._extent(), window, input._carried)
        features = sparse.sparse_max_pool(input.features, geometry)
        sites = sparse.counted_copy(geometry.out_indices)
        shape = list(geometry.out_shape)
        output = SparseConvTensor(features, sites, shape, input.batch_size, input.grid)
        output._place(sites, geometry._out_sites)
        output.indice_dict = input.indice_dict
        return output


class SparseMaxPool2d(SparseMaxPool):
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1
    ) -> None:
        super().__init__(2, kernel_size, stride, padding, dilation)


class SparseMaxPool3d(SparseMaxPool):
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1
    ) -> None:
        super().__init__(3, kernel_size, stride, padding, dilation)
