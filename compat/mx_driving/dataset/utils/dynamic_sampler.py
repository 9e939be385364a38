"""Samplers that shuffle a data set's buckets, and keep each one's samples together."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain, cycle, islice
from typing import Any, TypeVar

import torch
from torch import distributed
from torch.utils.data import Sampler

from compat._ops._checks.settings import whole_number

__all__ = ["DynamicDistributedSampler", "DynamicSampler", "ReplicasDistributedSampler"]

_Item = TypeVar("_Item")


class DynamicSampler(ABC):
    """The base of the samplers that read a data set's `buckets`."""

    @abstractmethod
    def bucket_arange(self, *args: Any, **kwargs: Any) -> list[int]:
        """Return every sample's index, in this epoch's shuffled order."""


class DynamicDistributedSampler(Sampler[int], DynamicSampler):
    """A sampler that lays the buckets end to end, and gives each rank one stretch of them.

    The first samples come again at the end, so that all ranks get the same number.

    Args:
        dataset: A data set whose `buckets` are lists that hold each sample's index once.
        num_replicas: The number of ranks, by default that of `torch.distributed`.
        rank: This process's rank, by default that of `torch.distributed`.
        local_rank: Accepted and ignored.
        local_size: Accepted and ignored.
        shuffle: Whether to shuffle the buckets, and the samples within each.
        seed: The shuffle's seed, to which the epoch is added.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        local_rank: int | None = None,
        local_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        buckets = getattr(dataset, "buckets", None)
        if not (isinstance(buckets, list) and all(isinstance(each, list) for each in buckets)):
            raise ValueError("dataset.buckets must be a list of lists of indices")
        ranks = distributed.get_world_size() if num_replicas is None else num_replicas
        rank = distributed.get_rank() if rank is None else rank
        self.num_replicas = whole_number("num_replicas", ranks, 1)
        self.rank = whole_number("rank", rank, 0, ranks - 1)
        self.dataset, self.shuffle, self.seed, self.epoch = dataset, shuffle, seed, 0
        self.num_samples = -(-len(dataset) // ranks)
        self.total_size = self.num_samples * ranks

    def __iter__(self) -> Iterator[int]:
        start = self.rank * self.num_samples
        return islice(self._endless_order(), start, start + self.num_samples)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and with it the shuffle."""
        self.epoch = epoch

    def bucket_arange(self) -> list[int]:
        """Return every sample's index, in this epoch's shuffled order."""
        generator = torch.Generator().manual_seed(self.seed + self.epoch)
        return list(chain.from_iterable(self._arranged(generator)))

    def _arranged(self, generator: torch.Generator) -> list[list[int]]:
        return [_shuffled(each, generator) for each in _shuffled(self.dataset.buckets, generator)]

    def _endless_order(self) -> Iterator[int]:
        order = self.bucket_arange() if self.shuffle else list(chain(*self.dataset.buckets))
        if len(order) != len(self.dataset):
            raise ValueError(f"the buckets hold {len(order)} of {len(self.dataset)} samples")
        return cycle(order)


class ReplicasDistributedSampler(DynamicDistributedSampler):
    """A sampler whose shuffle deals each bucket out among the ranks, one sample to each.

    No bucket may have more samples than there are ranks. The arguments are those of
    `DynamicDistributedSampler`.
    """

    def _arranged(self, generator: torch.Generator) -> list[list[int]]:
        buckets, ranks = super()._arranged(generator), self.num_replicas
        if (largest := max(map(len, buckets), default=0)) > ranks:
            raise ValueError(f"a bucket has {largest} samples, but num_replicas is {ranks}")
        hands = [[each[rank] for each in buckets if rank < len(each)] for rank in range(ranks)]
        return _shuffled(hands, generator)


def _shuffled(items: list[_Item], generator: torch.Generator) -> list[_Item]:
    order = torch.randperm(len(items), generator=generator, device="cpu")
    return [items[place] for place in order.tolist()]
