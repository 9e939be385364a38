"""Voxel generators and functions on boxes, for NumPy arrays and cumm's tensorview tensors."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

from compat.cumm import tensorview
from compat.spconv._boxes import (
    non_max_suppression,
    non_max_suppression_cpu,
    rbbox_intersection,
    rbbox_iou,
    rbbox_iou_loss,
    rotate_non_max_suppression_cpu,
)
from compat.spconv._voxel_generators import VoxelGenerator, VoxelGeneratorV2, points_to_voxel
from compat.spconv.pytorch.utils import PointToVoxel

__all__ = [
    "Point2VoxelCPU1d",
    "Point2VoxelCPU2d",
    "Point2VoxelCPU3d",
    "Point2VoxelCPU4d",
    "Point2VoxelGPU1d",
    "Point2VoxelGPU2d",
    "Point2VoxelGPU3d",
    "Point2VoxelGPU4d",
    "VoxelGenerator",
    "VoxelGeneratorV2",
    "non_max_suppression",
    "non_max_suppression_cpu",
    "nullcontext",
    "points_to_voxel",
    "rbbox_intersection",
    "rbbox_iou",
    "rbbox_iou_loss",
    "rotate_non_max_suppression_cpu",
]


class _Point2Voxel:
    """The base of spconv 2's voxel generators, whose subclasses fix the number of axes."""

    _axes: ClassVar[int]

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        if len(vsize_xyz) != self._axes:
            raise ValueError(
                f"{type(self).__name__} needs {self._axes} values in vsize_xyz, "
                f"not {list(vsize_xyz)}"
            )
        self._generator = PointToVoxel(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )

    @property
    def grid_size(self) -> list[int]:
        """The number of cells along each axis, in (z, y, x) order."""
        return list(self._generator.grid_size)

    def _generate(self, points: Any, empty_mean: bool) -> tuple[tensorview.Tensor, ...]:
        tensor = tensorview._as_torch(points)
        parts = self._generator._generate(tensor, tensor.device, empty_mean)[:3]
        return tuple(map(tensorview.Tensor, parts))


class _Point2VoxelCPU(_Point2Voxel):
    """The methods of the generators for points on the host."""

    def point_to_voxel(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[tensorview.Tensor, ...]:
        """Group points by voxel, and pad each voxel with zeros.

        Args:
            points: A floating NumPy array or tensorview tensor, `[points, num_point_features]`,
                whose first columns are (x, y, z). Points outside the range are dropped.
            clear_voxels: Accepted and ignored.

        Returns:
            Three tensorview tensors, with the voxels in order of first appearance. They are the
                points, as float32 `[voxels, max_num_points_per_voxel, num_point_features]`; the
                cells, as int32 `[voxels, axes]` in (z, y, x) order; and the counts of points kept,
                as int32 `[voxels]`.
        """
        return self._generate(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[tensorview.Tensor, ...]:
        """Group points by voxel, and pad each voxel with the mean of its points.

        The arguments and results are those of `point_to_voxel`.
        """
        return self._generate(points, empty_mean=True)


class _Point2VoxelGPU(_Point2Voxel):
    """The method of the generators for points on an accelerator."""

    def point_to_voxel_hash(
        self, points: Any, clear_voxels: bool = True, empty_mean: bool = False, stream_int: int = 0
    ) -> tuple[tensorview.Tensor, ...]:
        """Group points by voxel on their device, with the results of `point_to_voxel`.

        Args:
            points: A floating tensorview tensor, `[points, num_point_features]`, such as
                `from_numpy(array).cuda()` gives.
            clear_voxels: Accepted and ignored.
            empty_mean: Whether to pad each voxel with the mean of its points, instead of zeros.
            stream_int: Accepted and ignored. The work is on torch's current stream.
        """
        return self._generate(points, empty_mean)


class Point2VoxelCPU1d(_Point2VoxelCPU):
    """A voxel generator for NumPy points on one axis, with the arguments of `Point2VoxelCPU3d`."""

    _axes = 1


class Point2VoxelCPU2d(_Point2VoxelCPU):
    """A voxel generator for NumPy points in a plane, with the arguments of `Point2VoxelCPU3d`."""

    _axes = 2


class Point2VoxelCPU3d(_Point2VoxelCPU):
    """A voxel generator for NumPy points in space, which runs on the CPU.

    Args:
        vsize_xyz: A voxel's size along each axis, in (x, y, z) order and the points' units.
        coors_range_xyz: The grid's bounds in the same order, first the minima and then the maxima.
            An axis has its range over its voxel size in cells, rounded to the nearest.
        num_point_features: The columns of each point, its coordinates included.
        max_num_voxels: The most voxels to return. Those that appear later are dropped.
        max_num_points_per_voxel: The most points to keep in a voxel. Later ones are dropped.
    """

    _axes = 3


class Point2VoxelCPU4d(_Point2VoxelCPU):
    """A voxel generator for NumPy points on four axes, with the arguments of `Point2VoxelCPU3d`."""

    _axes = 4


class Point2VoxelGPU1d(_Point2VoxelGPU):
    """A voxel generator for any device, with the arguments of `Point2VoxelCPU1d`."""

    _axes = 1


class Point2VoxelGPU2d(_Point2VoxelGPU):
    """A voxel generator for any device, with the arguments of `Point2VoxelCPU2d`."""

    _axes = 2


class Point2VoxelGPU3d(_Point2VoxelGPU):
    """A voxel generator for any device, with the arguments of `Point2VoxelCPU3d`."""

    _axes = 3


class Point2VoxelGPU4d(_Point2VoxelGPU):
    """A voxel generator for any device, with the arguments of `Point2VoxelCPU4d`."""

    _axes = 4
