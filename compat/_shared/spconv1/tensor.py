"""The sparse tensor of mmcv and mx_driving."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._shared.sparse_tensor import SparseGrids


class SparseConvTensor(SparseGrids):
    """A batch of grids that stores features only at its occupied cells, which are called sites.

    Row `i` of `features` lies at the site `indices[i]`. Every attribute can be assigned, so they
    are checked when a layer or `dense` runs. mmcv and mx_driving share this class; the layers of
    `spconv.pytorch` need their own.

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
    def sparity(self) -> float:
        """The number of rows over the number of cells in the whole batch."""
        shape, batch_size = self._extent()
        return len(self.indices) / max(batch_size * math.prod(shape), 1)
