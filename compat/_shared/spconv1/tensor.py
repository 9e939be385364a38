import math
import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._ops import sparse


class SparseConvTensor(sparse.SiteCarrier):
    """`features[row]` lies at `indices[row]`: the sample, then the axes of `spatial_shape`."""

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
    ) -> None:
        self.features = features
        self.indices = indices
        self.spatial_shape = spatial_shape
        self.batch_size = batch_size
        self.indice_dict: dict[Any, Any] = {}
        self.grid = grid

    @property
    def spatial_size(self) -> int:
        return math.prod(self._extent()[0])

    @property
    def sparity(self) -> float:
        """The share of the batch's cells that have a row."""
        shape, batch_size = self._extent()
        return len(self.indices) / max(batch_size * math.prod(shape), 1)

    def find_indice_pair(self, key: Any) -> Any:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        shape, batch_size = self._extent()
        return sparse.to_dense(
            self.features, self.indices, shape, batch_size, channels_first, self._carried
        )

    def _extent(self) -> tuple[tuple[int, ...], int]:
        return tuple(map(int, self.spatial_shape)), operator.index(self.batch_size)
