"""The reduction of points' features by voxel, under mx_driving's names."""

from torch import Tensor

from compat._ops.scatter import dynamic
from compat._shared.function import Function

__all__ = ["DynamicScatterFunction", "dynamic_scatter", "npu_dynamic_scatter"]


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """Return the "max", "mean" or "sum" of the features in each voxel, and the sorted voxels.

    `feats` is `[points, channels]`, and `coors` is each point's cell, `[points, 3]`. A point whose
    cell has a negative entry is dropped. The results are `[voxels, channels]` and `[voxels, 3]`.
    """
    return dynamic.dynamic_scatter(feats, coors, reduce_type)[:2]


npu_dynamic_scatter = dynamic_scatter
"""The older name of `dynamic_scatter`."""


class DynamicScatterFunction(Function):
    """The class form of `dynamic_scatter`, which is called through `apply`."""

    apply = staticmethod(dynamic_scatter)
