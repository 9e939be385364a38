"""The sparse tensor."""

import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsInt

import torch
from torch import Tensor

from compat._ops import sparse
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch._keys import IndiceData

__all__ = ["ConvAlgo", "IndiceData", "SparseConvTensor"]


class SparseConvTensor(sparse.SiteCarrier):
    """`features[row]` lies at `indices[row]`: the sample, then the axes of `spatial_shape`.

    Models change these parts one at a time, so they are checked when a layer runs.
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[SupportsInt],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self._features = features
        self.indices = indices
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        # Nothing here reads the rest, but downstream code copies it.
        self.grid: Tensor | None = torch.empty(0) if grid is None else grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.benchmark_record: dict[str, Any] = {}
        self.thrust_allocator: Any = None
        self._timer: Any = None
        self.force_algo = force_algo
        self.int8_scale: Any = None

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The sites of a `[batch, *axes, channels]` tensor where any channel is not zero."""
        features, indices = sparse.from_dense(x)
        return cls(features, indices, x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, value: Tensor) -> None:
        raise ValueError("features is read-only; write x = x.replace_feature(features)")

    @property
    def is_quantized(self) -> bool:
        return self.features.is_quantized

    @property
    def spatial_size(self) -> int:
        return math.prod(map(int, self.spatial_shape))

    def shadow_copy(self) -> "SparseConvTensor":
        """A new object that shares this one's tensors and its `indice_dict`."""
        copied = object.__new__(type(self))
        copied.__dict__.update(self.__dict__)
        copied.spatial_shape = list(map(int, self.spatial_shape))
        return copied

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        copied = self.shadow_copy()
        copied._features = feature
        return copied

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """The given rows, with no stored keys."""
        selection = self.replace_feature(self.features[valid_indices])
        selection.indices = self.indices[valid_indices]
        selection.indice_dict = {}
        return selection

    def find_indice_pair(self, key: Any) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """`[batch, channels, *axes]`, or channels last. The last row at a repeated site stays."""
        shape, batch_size = self._extent()
        return sparse.to_dense(
            self.features, self.indices, shape, batch_size, channels_first, self._carried
        )

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        if isinstance(other, SparseConvTensor):
            return self.replace_feature(sparse.add_rows(self.features, other.features))
        if isinstance(other, Tensor):
            return self.replace_feature(self.features + other)
        return NotImplemented

    def __radd__(self, other: Tensor) -> "SparseConvTensor":
        return self.__add__(other)

    def __iadd__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        # Autograd and other sparse tensors may hold the old features, so they are not written to.
        self._features = (self + other).features
        return self

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"

    def _extent(self) -> tuple[tuple[int, ...], int]:
        """The shape and batch size as ints. Models also assign tensors and NumPy values."""
        try:
            batch_size = operator.index(self.batch_size)
        except TypeError:
            raise TypeError(f"batch_size must be an int, not {self.batch_size!r}") from None
        return tuple(map(int, self.spatial_shape)), batch_size
