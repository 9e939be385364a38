"""The distinct keys of voxels, under mx_driving's names."""

from torch import Tensor

from compat._ops.voxels.unique import unique_keys
from compat._shared.function import Function

__all__ = ["UniqueVoxelFunction", "unique_voxel"]


def unique_voxel(voxels: Tensor) -> tuple[int, Tensor, Tensor, Tensor, Tensor]:
    """Sort the integer keys `[points]`, and find the distinct ones that are not negative.

    Returns:
        num_voxels: How many there are.
        uni_voxels: The distinct keys, rising, as `[num_voxels]`.
        uni_indices: Where each one's run starts in the next table, as int32 `[num_voxels]`.
        argsort_indices: The points in rising order of key, as int32 `[points]`.
        uni_argsort_indices: Each distinct key's first point, as int32 `[num_voxels]`.
    """
    tables = unique_keys(voxels)
    return tables[0].shape[0], *tables


class UniqueVoxelFunction(Function):
    """The class form of `unique_voxel`, which is called through `apply`."""

    apply = staticmethod(unique_voxel)
