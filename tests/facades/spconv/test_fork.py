"""Data pipelines voxelise in forked workers, which cannot use their parent's threads."""

import multiprocessing

import numpy as np
import pytest
import torch

from compat.spconv.utils import Point2VoxelCPU1d, VoxelGenerator

VOXELS = 20_000


def count_points():
    generator = Point2VoxelCPU1d([1], [0, VOXELS], 1, VOXELS, 5)
    points = np.arange(2 * VOXELS, dtype=np.float32)[:, None] / 2
    return generator.point_to_voxel(points)[2].numpy().tolist()


def count_points_as_in_spconv_1():
    generator = VoxelGenerator([1] * 3, [0, 0, 0, VOXELS, 1, 1], 5, VOXELS)
    points = np.zeros((2 * VOXELS, 3), np.float32)
    points[:, 0] = np.arange(2 * VOXELS) / 2
    return generator.generate(points)[2].tolist()


@pytest.mark.only_backend("cpu")
@pytest.mark.parametrize("count", [count_points, count_points_as_in_spconv_1])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_voxelises(backend, count):
    torch.set_num_threads(2)
    torch.ones(10**6).exp()  # Starts the parent's thread pool.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count).get(timeout=20) == [2] * VOXELS
