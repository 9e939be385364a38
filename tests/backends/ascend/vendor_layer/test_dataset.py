"""Our data sets and samplers give the vendor's buckets and its order of samples."""

import sys
from importlib import import_module
from itertools import product
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from compat.mx_driving import dataset as ours

SIZES = [31, 4, 57, 9, 33, 12, 58, 0, 38, 50, 7]


@pytest.fixture
def theirs(monkeypatch):
    """The vendor's package, without the libraries that only its resizing of images needs."""
    with monkeypatch.context() as patch:
        for name in ["PIL", "torchvision", "torchvision.transforms.functional"]:
            patch.setitem(sys.modules, name, MagicMock())
        patch.setitem(sys.modules, "torchvision.transforms", MagicMock())
        return import_module("mx_driving.dataset")


def filled(base):
    data = type("Data", (base,), {"__len__": lambda _: len(SIZES)})()
    data.infos = [{"voxel_num": size} for size in SIZES]
    data.agents_num, data._num_samples = SIZES, len(SIZES)
    data.sorting()
    return data


def orders(library, sampler, data, **options):
    found = []
    for rank, shuffle in product(range(3), [True, False]):
        each = getattr(library, sampler)(data, 3, rank, shuffle=shuffle, seed=5, **options)
        each.set_epoch(2)
        found.append((len(each), [int(index) for index in each]))
    return found


@pytest.mark.parametrize("sampler", ["DynamicDistributedSampler", "ReplicasDistributedSampler"])
def test_point_clouds(theirs, sampler):
    def results(library):
        data = filled(library.PointCloudDynamicDataset)
        data.buckets = data.bucketing(bucket_capacity=3)
        uniform = library.UniformBucketingDynamicDataset.bucketing(data, num_buckets=4)
        return data.infos, data.buckets, uniform, orders(library, sampler, data)

    assert results(ours) == results(theirs)


@pytest.mark.parametrize("drop_last", [False, True])
def test_agents(theirs, drop_last):
    def results(library):
        data = filled(library.AgentDynamicDataset)
        data.bucketing()
        batches = list(library.DynamicBatchSampler(data, range(5), 2, drop_last))
        return data.buckets, batches, orders(library, name, data, drop_last=drop_last)

    name = "AgentDynamicBatchSampler"
    assert results(ours) == results(theirs)


def test_the_voxels_of_a_sample_and_its_sweeps(theirs, tmp_path):
    for name in "abcd":
        (torch.randn(300, 5) * torch.tensor([1, 1, 0.1, 1, 1])).numpy().tofile(tmp_path / name)
    turn = np.array([[0, -1, 0, 0.5], [1, 0, 0, 53], [0, 0, 1, 0], [0, 0, 0, 1]])
    sweeps = [
        {"lidar_path": name, "transform_matrix": move, "time_lag": 0.1}
        for name, move in zip("bcd", [turn, None, turn], strict=True)
    ]
    counts = [
        library.get_voxel_number_from_mean_vfe(tmp_path, "a", sweeps, scans)
        for library, scans in product([ours, theirs], [3, 4])
    ]
    assert counts[:2] == counts[2:]
