"""What the sparse tensors of spconv, mmcv and mx_driving have in common."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsInt

from torch import SymInt, Tensor

from compat._base.compiling import compiles_whole, fixed_numbers, is_known, names_in_class
from compat._base.errors import BadValueError
from compat._base.exporting import builds_a_graph, is_followed, setting_of, size_in_a_graph
from compat._ops import sparse


class SparseGrids(sparse.SiteCarrier):
    """A batch of grids whose row `i` of `features` lies at the site `indices[i]`."""

    features: Tensor
    spatial_shape: Sequence[int]
    batch_size: int
    indice_dict: dict[Any, Any]

    @property
    def spatial_size(self) -> int:
        """The number of cells in one sample's grid, empty ones included."""
        return math.prod(map(int, self.spatial_shape))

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

    def __dir__(self) -> Iterable[str]:
        """List the attributes, where OpenPCDet and mmdet3d look for `replace_feature`."""
        if not compiles_whole():
            return super().__dir__()
        parts = ["features", "indices", "spatial_shape", "batch_size", "indice_dict", "grid"]
        return parts + names_in_class(type(self)).split()

    def _extent(self) -> tuple[tuple[int, ...], int]:
        """Return `spatial_shape` and `batch_size` as ints, though a model assigned tensors."""
        given = self.batch_size
        if builds_a_graph() and isinstance(given, (int, SymInt, Tensor)):  # It stays dynamic.
            return grid_of(self.spatial_shape), size_in_a_graph(given)
        try:
            batch_size = given if is_followed(given) else operator.index(given)
        except TypeError:
            raise TypeError(f"batch_size must be an int, not {self.batch_size!r}") from None
        return grid_of(self.spatial_shape), batch_size


def grid_of(spatial_shape: Iterable[SupportsInt]) -> tuple[int, ...]:
    """Return a caller's `spatial_shape` as ints."""
    sizes = fixed_numbers("spatial_shape", spatial_shape)
    return tuple(setting_of("spatial_shape", size) for size in sizes)


def parts_on_one_grid(
    caller: str, tensors: Sequence[SparseGrids]
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the features and the indices of one or more tensors, which must share a grid."""
    if not tensors:
        raise ValueError(f"{caller} needs at least one tensor")
    shapes, batch_sizes = zip(*[tensor._extent() for tensor in tensors], strict=True)
    for name, values in (("spatial_shape", shapes), ("batch_size", batch_sizes)):
        if any(is_known(value != values[0]) for value in values):
            raise BadValueError(f"{caller} needs tensors of one {name}, but got {list(values)}")
    return [tensor.features for tensor in tensors], [tensor.indices for tensor in tensors]
