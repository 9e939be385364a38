"""Measures a sample of nuScenes by its voxels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from compat.mx_driving.ops.voxelization import voxelization

__all__ = ["get_voxel_number_from_mean_vfe"]

# CenterPoint's size of a voxel and range.
_GRID = (0.075, 0.075, 0.2), (-54.0, -54.0, -5.0, 54.0, 54.0, 3.0)
_MOST_VOXELS = 120_000
_VENDORS_SEED = 666


def get_voxel_number_from_mean_vfe(
    data_path: str | Path, filename: str, sweeps: Sequence[Mapping[str, Any]], max_sweeps: int
) -> int:
    """Return how many voxels of CenterPoint's grid a sample fills, up to 120,000.

    Args:
        data_path: The folder that the files' paths start from.
        filename: The sample's own scan, which has five float32 values for each point.
        sweeps: Earlier scans, each with a `"lidar_path"` and a `"transform_matrix"`, which is
            `[4, 4]` or `None`. Their points within a metre of the sensor along x and y are dropped.
        max_sweeps: The number of scans to join, the sample's own among them.
    """
    chosen = np.random.RandomState(_VENDORS_SEED).choice(len(sweeps), max_sweeps - 1, replace=False)
    clouds = [_read(Path(data_path, filename))]
    for sweep in (sweeps[index] for index in chosen):
        cloud = _read(Path(data_path, sweep["lidar_path"]))
        cloud = cloud[(abs(cloud[:, :2]) >= 1).any(1)]
        if (move := sweep["transform_matrix"]) is not None:
            cloud = cloud @ move[:3, :3].T + move[:3, 3]
        clouds.append(cloud)
    points = torch.from_numpy(np.concatenate(clouds, dtype=np.float32))
    return int(voxelization(points, *_GRID, 1, _MOST_VOXELS)[0])


def _read(file: Path) -> Any:
    return np.fromfile(file, np.float32).reshape(-1, 5)[:, :3]
