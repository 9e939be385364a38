"""One row of features for each cell that holds points."""

from collections.abc import Sequence

from torch import Tensor, nn

from compat._ops.scatter import dynamic as dynamic_voxels
from compat.mmcv.ops._function import Function

__all__ = ["DynamicScatter", "dynamic_scatter"]


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """Each cell's "max", "mean" or "sum", and the sorted cells. Negative cells are dropped."""
    return dynamic_voxels.dynamic_scatter(feats, coors, reduce_type)[:2]


class DynamicScatter(nn.Module):
    def __init__(
        self, voxel_size: Sequence[float], point_cloud_range: Sequence[float], average_points: bool
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.average_points = average_points

    def forward_single(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        return dynamic_scatter(points, coors, "mean" if self.average_points else "max")

    def forward(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        # Cells are sorted, so a leading batch index needs no loop over the samples.
        return self.forward_single(points, coors)

    def extra_repr(self) -> str:
        return (
            f"voxel_size={self.voxel_size}, point_cloud_range={self.point_cloud_range}, "
            f"average_points={self.average_points}"
        )


class _DynamicScatter(Function):
    apply = staticmethod(dynamic_scatter)
