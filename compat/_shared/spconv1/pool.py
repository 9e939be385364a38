"""The max pool from which those of spconv 1 and mmcv derive."""

from typing import TypeVar

from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import PerAxis
from compat._shared.spconv1.modules import SparseModule
from compat._shared.spconv1.tensor import SparseConvTensor

_Output = TypeVar("_Output", bound=SparseConvTensor)


class MaxPool(SparseModule):
    """A pool that gives the largest of 0 and each window's rows. A subclass adds `forward`."""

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

    def _pool(self, input: SparseConvTensor, kind: type[_Output]) -> _Output:
        """Return a pooled tensor of this `kind`, which shares the input's `indice_dict`."""
        window = sparse.window_of(self)
        build = sparse.submanifold_geometry if self.subm else sparse.strided_geometry
        geometry = build(input.indices, *input._extent(), window, input._carried)
        features = self._largest(input.features, geometry)
        sites = sparse.counted_copy(geometry.out_indices)
        shape = list(geometry.out_shape)
        output = kind(features, sites, shape, input.batch_size, input.grid)
        output._place(sites, geometry._out_sites)
        output.indice_dict = input.indice_dict
        return output

    def _largest(self, features: Tensor, geometry: sparse.Geometry) -> Tensor:
        return sparse.sparse_max_pool(features, geometry)
