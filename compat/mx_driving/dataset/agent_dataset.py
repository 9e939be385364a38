"""Loads scenes for motion forecasting, whose size is their number of agents."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, default_collate

from compat.mx_driving.dataset.utils import (
    DynamicDistributedSampler,
    UniformBucketingDynamicDataset,
)

__all__ = [
    "AgentDynamicBatchDataLoader",
    "AgentDynamicBatchSampler",
    "AgentDynamicDataset",
    "Collater",
    "DynamicBatchSampler",
]

_AGENTS_IN_A_CLASS = 10


class AgentDynamicDataset(UniformBucketingDynamicDataset):
    """A data set whose buckets hold the scenes with 0 to 9 agents, with 10 to 19, and so on.

    A subclass has `split`, `processed_dir`, `get` and a length, as QCNet's data set does.
    """

    agents_num: list[int]

    def get_agents_num(self: Any) -> None:
        """Set `agents_num` for the training split, from a file that the first call writes."""
        if self.split == "train":
            file = Path(self.processed_dir, "train_agents_num.json")
            if not file.exists():
                scenes = map(self.get, range(len(self)))
                file.write_text(json.dumps([scene["agent"]["num_nodes"] for scene in scenes]))
            self.agents_num = json.loads(file.read_text())

    def sorting(self) -> None:
        """Set `sorted_ids`, a tensor of the scenes' indices by their tens of agents."""
        tens = [count // _AGENTS_IN_A_CLASS for count in self.agents_num]
        self.sorted_ids = torch.tensor(tens, device="cpu").argsort()

    def bucketing(self) -> None:
        """Set `buckets`, none of which is empty."""
        runs = groupby(self.sorted_ids.tolist(), lambda i: self.agents_num[i] // _AGENTS_IN_A_CLASS)
        self.buckets = [list(run) for _, run in runs]


class AgentDynamicBatchSampler(DynamicDistributedSampler):
    """A `DynamicDistributedSampler` whose ranks take the samples in turn.

    With `drop_last`, it drops the last samples where it would otherwise repeat the first.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, num_replicas, rank, shuffle=shuffle, seed=seed)
        self.drop_last = drop_last
        if drop_last:
            self.num_samples = len(dataset) // self.num_replicas
            self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        return islice(self._endless_order(), self.rank, self.total_size, self.num_replicas)


class DynamicBatchSampler(BatchSampler):
    """A sampler of batches like torch's, with the data set's `agents_num` as `lengths`."""

    def __init__(
        self, dataset: Any, sampler: Any, batch_size: int, drop_last: bool = False
    ) -> None:
        super().__init__(sampler, batch_size, drop_last)
        self.lengths = dataset.agents_num


class Collater:
    """A function that joins samples, and passes its arguments to PyG's `Batch.from_data_list`."""

    def __init__(self, follow_batch: list[str] | None, exclude_keys: list[str] | None) -> None:
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys

    def __call__(self, batch: Sequence[Any]) -> Any:
        return self.collate(batch)

    def collate(self, batch: Sequence[Any]) -> Any:
        """Join graphs, tensors, numbers or strings, or each field of containers of them."""
        first = batch[0]
        graphs = sys.modules.get("torch_geometric.data")  # A program with graphs has imported it.
        if graphs and isinstance(first, graphs.data.BaseData):
            return graphs.Batch.from_data_list(batch, self.follow_batch, self.exclude_keys)
        if isinstance(first, Mapping):
            return {key: self.collate([sample[key] for sample in batch]) for key in first}
        if isinstance(first, list | tuple):
            fields = [self.collate(field) for field in zip(*batch, strict=True)]
            return type(first)(*fields) if hasattr(first, "_fields") else fields
        joined = default_collate(list(batch))
        return joined.float() if isinstance(first, float) else joined


class AgentDynamicBatchDataLoader(DataLoader[Any]):
    """A loader of batches of `train_batch_size` scenes, from an `AgentDynamicBatchSampler`.

    As in the original, it always shuffles, and ignores `batch_size`, `collate_fn` and
    `batch_sampler`. Other keywords go to torch's loader.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        train_batch_size: int,
        shuffle: bool = True,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        batches = DynamicBatchSampler(dataset, AgentDynamicBatchSampler(dataset), train_batch_size)
        kwargs.update(batch_sampler=batches, collate_fn=Collater(follow_batch, exclude_keys))
        super().__init__(dataset, **kwargs)
