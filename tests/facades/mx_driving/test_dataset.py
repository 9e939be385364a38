"""What the comparison with the vendor's data sets leaves out: loading, and bad input."""

from collections import namedtuple

import pytest
import torch
from torch.testing import assert_close

from compat.mx_driving import dataset


class Scenes(dataset.AgentDynamicDataset):
    split = "train"

    def __init__(self, folder, counts):
        self.processed_dir, self.counts = folder, counts
        self.get_agents_num()
        self.sorting()
        self.bucketing()

    def __len__(self):
        return len(self.counts)

    def get(self, index):
        return {"agent": {"num_nodes": self.counts[index]}}

    __getitem__ = get


def test_a_loader_batches_scenes_of_like_size_and_keeps_their_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 1)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    loader = dataset.AgentDynamicBatchDataLoader(Scenes(tmp_path, [31, 4, 38, 9]), 1, 2)
    batches = [sorted(batch["agent"]["num_nodes"].tolist()) for batch in loader]
    assert sorted(batches) == [[4, 9], [31, 38]]
    assert Scenes(tmp_path, [0] * 4).agents_num == [31, 4, 38, 9]


def test_fields_are_joined_one_by_one():
    sample = namedtuple("Sample", "name values")
    joined = dataset.Collater(None, None)([sample("a", (0.5, 1)), sample("b", (2.0, 3))])
    assert joined.name == ["a", "b"]
    assert_close(joined.values, [torch.tensor([0.5, 2]), torch.tensor([1, 3])])


@pytest.mark.parametrize(
    ("buckets", "rank", "message"),
    [
        (None, 0, "buckets must be a list"),
        ([[0, 1], [2]], 2, "rank is 2"),
        ([[0, 1, 2]], 0, "a bucket has 3 samples, but num_replicas is 2"),
        ([[0, 1]], 0, "hold 2 of 3 samples"),
    ],
)
def test_bad_input_is_named(tmp_path, buckets, rank, message):
    scenes = Scenes(tmp_path, [1, 2, 3])
    scenes.buckets = buckets
    with pytest.raises(ValueError, match=message):
        list(dataset.ReplicasDistributedSampler(scenes, 2, rank))
