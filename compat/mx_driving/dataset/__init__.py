"""Data sets and samplers that give the ranks of a step samples of about the same size."""

from compat.mx_driving.dataset.agent_dataset import (
    AgentDynamicBatchDataLoader,
    AgentDynamicBatchSampler,
    AgentDynamicDataset,
    Collater,
    DynamicBatchSampler,
)
from compat.mx_driving.dataset.point_dataset import PointCloudDynamicDataset
from compat.mx_driving.dataset.utils import (
    CapacityBucketingDynamicDataset,
    DynamicDataset,
    DynamicDistributedSampler,
    DynamicSampler,
    ReplicasDistributedSampler,
    UniformBucketingDynamicDataset,
    get_voxel_number_from_mean_vfe,
)

__all__ = [
    "AgentDynamicBatchDataLoader",
    "AgentDynamicBatchSampler",
    "AgentDynamicDataset",
    "CapacityBucketingDynamicDataset",
    "Collater",
    "DynamicBatchSampler",
    "DynamicDataset",
    "DynamicDistributedSampler",
    "DynamicSampler",
    "PointCloudDynamicDataset",
    "ReplicasDistributedSampler",
    "UniformBucketingDynamicDataset",
    "get_voxel_number_from_mean_vfe",
]
