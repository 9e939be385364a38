"""The parts of `dataset` that suit any kind of sample."""

from compat.mx_driving.dataset.utils.dynamic_dataset import (
    CapacityBucketingDynamicDataset,
    DynamicDataset,
    UniformBucketingDynamicDataset,
)
from compat.mx_driving.dataset.utils.dynamic_sampler import (
    DynamicDistributedSampler,
    DynamicSampler,
    ReplicasDistributedSampler,
)
from compat.mx_driving.dataset.utils.dynamic_transforms import get_voxel_number_from_mean_vfe

__all__ = [
    "CapacityBucketingDynamicDataset",
    "DynamicDataset",
    "DynamicDistributedSampler",
    "DynamicSampler",
    "ReplicasDistributedSampler",
    "UniformBucketingDynamicDataset",
    "get_voxel_number_from_mean_vfe",
]
