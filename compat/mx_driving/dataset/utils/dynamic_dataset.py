"""The bases of data sets that sort their samples by size, and cut them into buckets."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

from compat._ops._checks.settings import whole_number

__all__ = ["CapacityBucketingDynamicDataset", "DynamicDataset", "UniformBucketingDynamicDataset"]


class DynamicDataset(ABC):
    """A data set with `sorted_ids`, its samples' indices by size, and `buckets`, lists of those."""

    def __init__(self) -> None:
        self.sorted_ids: Any = None
        self.buckets: Any = None

    @abstractmethod
    def sorting(self, *args: Any, **kwargs: Any) -> Any:
        """Set `sorted_ids`."""

    @abstractmethod
    def bucketing(self, *args: Any, **kwargs: Any) -> Any:
        """Cut `sorted_ids` into buckets."""


class UniformBucketingDynamicDataset(DynamicDataset):
    """A data set with a given number of buckets."""

    def bucketing(self, *args: Any, **kwargs: Any) -> Any:
        """Return as many runs of `sorted_ids` as the keyword `num_buckets` says, longer first."""
        count = whole_number("num_buckets", kwargs["num_buckets"], 1)
        size, spare = divmod(len(self.sorted_ids), count)
        bounds = [bucket * size + min(bucket, spare) for bucket in range(count + 1)]
        return [self.sorted_ids[start:end] for start, end in pairwise(bounds)]


class CapacityBucketingDynamicDataset(DynamicDataset):
    """A data set whose buckets have a given size."""

    def bucketing(self, *args: Any, **kwargs: Any) -> Any:
        """Return runs of `sorted_ids` as long as the keyword `bucket_capacity`, and the rest."""
        size, ids = whole_number("bucket_capacity", kwargs["bucket_capacity"], 1), self.sorted_ids
        return [ids[start : start + size] for start in range(0, len(ids), size)]
