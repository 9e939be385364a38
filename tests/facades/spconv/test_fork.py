"""Data pipelines voxelise in forked workers, which cannot use their parent's threads."""

import multiprocessing

import numpy as np
import pytest
import torch

from compat.spconv.utils import Point2VoxelCPU1d

VOXELS = 20_000


def count_points():
    generator = Point2VoxelCPU1d([1], [0, VOXELS], 1, VOXELS, 5)
    points = np.arange(2 * VOXELS, dtype=np.float32)[:, None] / 2
    return generator.point_to_voxel(points)[2].numpy().tolist()


@pytest.mark.only_backend("cpu")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_voxelises(backend):
    torch.set_num_threads(2)
    torch.ones(10**6).exp()  # Starts the parent's thread pool.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count_points).get(timeout=20) == [2] * VOXELS
