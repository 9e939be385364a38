"""The sparse tensor of mmcv and mx_driving."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._ops import sparse


class SparseConvTensor(sparse.SiteCarrier):
    """A batch of grids that stores features only at its occupied cells, which are called sites.

    Row `i` of `features` lies at the site `indices[i]`. Every attribute can be assigned, so they
    are checked when a layer or `dense` runs. mmcv and mx_driving share this class; spconv's layers
    need their own.

    Args:
        features: The values, `[rows, channels]`. Gradients flow through them alone.
        indices: Each row's site, as int32 or int64 `[rows, 1 + axes]`. Column 0 is the sample, and
            the others follow `spatial_shape`, usually (z, y, x). Rows may be in any order.
        spatial_shape: The number of cells along each axis of the grid.
        batch_size: The number of samples.
        grid: Kept as an attribute, and otherwise ignored.

    Attributes:
        indice_dict: What earlier layers stored, by their `indice_key`.
    """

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
        """The number of cells in one sample's grid, empty ones included."""
        return math.prod(self._extent()[0])

    @property
    def sparity(self) -> float:
        """The number of rows over the number of cells in the whole batch."""
        shape, batch_size = self._extent()
        return len(self.indices) / max(batch_size * math.prod(shape), 1)

    def find_indice_pair(self, key: Any) -> Any:
        """Return what an earlier layer stored under the `indice_key` `key`, or else `None`."""
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """Return a dense tensor with each row at its site, and zeros in the other cells.

        Of rows that share a site the last one stays, and it alone gets a gradient.

        Args:
            channels_first: Whether the channels come before the grid's axes.

        Returns:
            `[batch_size, channels, *spatial_shape]` if `channels_first`, and otherwise
                `[batch_size, *spatial_shape, channels]`, in the features' dtype.
        """
        shape, batch_size = self._extent()
        return sparse.to_dense(
            self.features, self.indices, shape, batch_size, channels_first, self._carried
        )

    def _extent(self) -> tuple[tuple[int, ...], int]:
        """Return `spatial_shape` and `batch_size` as ints, though a model assigned tensors."""
        return tuple(map(int, self.spatial_shape)), operator.index(self.batch_size)
