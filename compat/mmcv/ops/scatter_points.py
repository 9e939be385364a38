"""Dynamic scatter, which reduces the features of all the points in a voxel to one row."""

from collections.abc import Sequence

from torch import Tensor, nn

from compat._ops.scatter import dynamic
from compat.mmcv.ops._function import Function, applied

__all__ = ["DynamicScatter", "dynamic_scatter"]


@applied
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """Reduce the features of the points that share a cell to one row for each occupied cell.

    Args:
        feats: `[points, channels]`. They get a gradient.
        coors: Each point's cell, `[points, axes]` in int32 or int64, such as `(z, y, x)` or
            `(sample, z, y, x)`. A point with any negative entry is dropped.
        reduce_type: `"max"`, `"mean"` or `"sum"`. Under `"max"`, the first of equal points gets the
            gradient, and a NaN feature gives NaN.

    Returns:
        The reduced features, `[voxels, channels]`, and their cells, `[voxels, axes]`. They are
        sorted by the cells' first column, then by the second, and so on.
    """
    return dynamic.dynamic_scatter(feats, coors, reduce_type)[:2]


class DynamicScatter(nn.Module):
    """A layer that reduces the points in each voxel to one row of features, by `dynamic_scatter`.

    Args:
        voxel_size: A voxel's sides. It is only stored, since the cells come ready-made.
        point_cloud_range: The bounds of the grid. It too is only stored.
        average_points: Whether to take the mean of a voxel's points, and not their maximum.
    """

    def __init__(
        self, voxel_size: Sequence[float], point_cloud_range: Sequence[float], average_points: bool
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.average_points = average_points

    def forward_single(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and cells of one sample's voxels, exactly as `forward` does."""
        return dynamic_scatter(points, coors, "mean" if self.average_points else "max")

    def forward(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean or maximum of the points' features in each occupied cell, and the cells.

        Args:
            points: The features, `[points, channels]`.
            coors: Each point's cell in int32 or int64, as `[points, 3]`, or as `[points, 4]` with
                the sample's index first. A point with any negative entry is dropped.

        Returns:
            The features, `[voxels, channels]`, and the sorted cells, `[voxels, 3]` or
            `[voxels, 4]`.
        """
        # Cells are sorted, so a leading batch index needs no loop over the samples.
        return self.forward_single(points, coors)

    def extra_repr(self) -> str:
        return (
            f"voxel_size={self.voxel_size}, point_cloud_range={self.point_cloud_range}, "
            f"average_points={self.average_points}"
        )


class _DynamicScatter(Function):
    """The autograd function whose `apply` is `dynamic_scatter`."""

    apply = staticmethod(dynamic_scatter)
