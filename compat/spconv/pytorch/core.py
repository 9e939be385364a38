"""The sparse tensor that spconv's layers take and return."""

from collections.abc import Iterable
from typing import Any, SupportsInt

import torch
from torch import Tensor

from compat._base.compiling import factories, must_copy_by_name
from compat._ops import sparse
from compat._ops.sparse import PerAxis
from compat._ops.sparse.scatter_nd import scatter_nd
from compat._shared.sparse_tensor import SparseGrids, grid_of
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch._records import ImplicitGemmIndiceData, IndiceData
from compat.spconv.tools import CUDAKernelTimer

__all__ = [
    "ConvAlgo",
    "ImplicitGemmIndiceData",
    "IndiceData",
    "SparseConvTensor",
    "ThrustSortAllocator",
    "expand_nd",
    "scatter_nd",
]

_ATTRIBUTES = (
    *("_features", "indices", "spatial_shape", "batch_size", "indice_dict", "_carried", "grid"),
    *("voxel_num", "benchmark", "benchmark_record", "thrust_allocator", "_timer", "force_algo"),
    "int8_scale",
)


class ThrustSortAllocator:
    """The scratch memory of spconv's sorts, which pickled tensors may hold. Nothing here uses it.

    Args:
        device: Kept as an attribute, and otherwise ignored.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device


def expand_nd(ndim: int, val: PerAxis) -> list[int]:
    """Return an int for each of `ndim` axes, given one for all or a sequence."""
    return list(sparse.per_axis("val", val, ndim, least=-1))


class SparseConvTensor(SparseGrids):
    """A batch of grids that stores features only at its occupied cells, which are called sites.

    Row `i` of `features` lies at the site `indices[i]`. Models change these parts one at a time, so
    they are checked when a layer or `dense` runs, and not here.

    `x + y` adds another sparse tensor's features row by row, without comparing the sites, or a
    plain tensor that broadcasts with `features`. `x += y` gives `x` new features, and does not
    write to the old ones.

    Args:
        features: The values, `[rows, channels]`. Gradients flow through them alone.
        indices: Each row's site, as int32 or int64 `[rows, 1 + axes]`. Column 0 is the sample, and
            the others follow `spatial_shape`, usually (z, y, x). Rows may be in any order.
        spatial_shape: The number of cells along each axis of the grid.
        batch_size: The number of samples.
        grid: Kept as an attribute, and otherwise ignored.
        voxel_num: Kept as an attribute, and otherwise ignored.
        indice_dict: What earlier layers stored, by their `indice_key`. It is not copied.
        benchmark: Kept as an attribute, and otherwise ignored.
        permanent_thrust_allocator: Accepted and ignored.
        enable_timer: Accepted and ignored.
        force_algo: Kept as an attribute, and otherwise ignored.
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[SupportsInt],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self._features = features
        self.indices = indices
        self.spatial_shape = list(grid_of(spatial_shape))
        self.batch_size = batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        # Nothing here reads the rest, but downstream code copies it.
        self.grid: Tensor | None = factories().empty([0]) if grid is None else grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.benchmark_record: dict[str, Any] = {}
        self.thrust_allocator: Any = None
        self._timer: Any = CUDAKernelTimer(enable_timer)
        self.force_algo = force_algo
        self.int8_scale: Any = None

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """Return a sparse tensor of the cells of `x` in which any channel is not zero.

        Args:
            x: A dense tensor with its channels last, `[batch, *axes, channels]`.

        Returns:
            A tensor whose rows are sorted by site, and whose features pass gradients to `x`.
        """
        features, indices = sparse.from_dense(x)
        return cls(features, indices, x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> Tensor:
        """The values, `[rows, channels]`. As in spconv 1, they can be assigned."""
        return self._features

    @features.setter
    def features(self, value: Tensor) -> None:
        self._features = value

    @property
    def is_quantized(self) -> bool:
        """Whether `features` is one of torch's quantised tensors, which no convolution takes."""
        return self.features.is_quantized

    def shadow_copy(self) -> "SparseConvTensor":
        """Return a new sparse tensor that shares this one's tensors and its `indice_dict`."""
        copied = object.__new__(type(self))
        if must_copy_by_name():
            for name in _ATTRIBUTES:
                setattr(copied, name, getattr(self, name))
        else:
            copied.__dict__.update(self.__dict__)
        copied.spatial_shape = list(map(int, self.spatial_shape))
        return copied

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """Return a sparse tensor with the same sites and keys, and other features.

        Args:
            feature: The new values, `[rows, channels]`, with any number of channels.
        """
        copied = self.shadow_copy()
        copied._features = feature
        return copied

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Return a sparse tensor of the chosen rows, with an empty `indice_dict`.

        Args:
            valid_indices: Integer row numbers, `[chosen]`, or a boolean mask, `[rows]`.
        """
        selection = self.replace_feature(self.features[valid_indices])
        selection.indices = self.indices[valid_indices]
        selection.indice_dict = {}
        return selection

    def minus(self) -> "SparseConvTensor":
        """Return a sparse tensor with the same sites and the features negated."""
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        """Return these sites with the sum of the features, which are added row by row."""
        if isinstance(other, SparseConvTensor):
            return self.replace_feature(sparse.add_rows(self.features, other.features))
        if isinstance(other, Tensor):
            return self.replace_feature(self.features + other)
        return NotImplemented

    def __radd__(self, other: Tensor) -> "SparseConvTensor":
        """Return `self + other`."""
        return self.__add__(other)

    def __iadd__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        """Give this tensor the features of `self + other`."""
        # Autograd and other sparse tensors may hold the old features, so they are not written to.
        self._features = (self + other).features
        return self

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"
