"""Voxel generators for NumPy arrays and cumm's tensorview tensors."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from compat.cumm import tensorview
from compat.spconv.pytorch.utils import PointToVoxel

__all__ = ["Point2VoxelCPU1d", "Point2VoxelCPU2d", "Point2VoxelCPU3d", "Point2VoxelCPU4d"]


class _Point2VoxelCPU:
    """The base of the NumPy voxel generators, whose subclasses fix the number of axes."""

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

    def _generate(self, points: Any, empty_mean: bool) -> tuple[tensorview.Tensor, ...]:
        import numpy as np  # The layers work without it.

        array = points.numpy_view() if hasattr(points, "numpy_view") else points
        # Torch cannot share a read-only or reversed array.
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tuple(
            tensorview.Tensor(part.numpy())
            for part in self._generator(tensor, empty_mean=empty_mean)
        )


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
