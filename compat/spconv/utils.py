"""Voxel generators for NumPy arrays and cumm's tensorview tensors."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from compat.cumm import tensorview
from compat.spconv.pytorch.utils import PointToVoxel

__all__ = ["Point2VoxelCPU1d", "Point2VoxelCPU2d", "Point2VoxelCPU3d", "Point2VoxelCPU4d"]


class _Point2VoxelCPU:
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
        return list(self._generator.grid_size)

    def point_to_voxel(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[tensorview.Tensor, ...]:
        """The voxels padded with zeros, their sites (z, y, x) and their counts."""
        return self._generate(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[tensorview.Tensor, ...]:
        """The same, with each voxel padded with its mean."""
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
    _axes = 1


class Point2VoxelCPU2d(_Point2VoxelCPU):
    _axes = 2


class Point2VoxelCPU3d(_Point2VoxelCPU):
    _axes = 3


class Point2VoxelCPU4d(_Point2VoxelCPU):
    _axes = 4
