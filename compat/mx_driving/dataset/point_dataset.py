"""The base of data sets of point clouds, whose size is their number of voxels."""

from typing import Any

from compat.mx_driving.dataset.utils import CapacityBucketingDynamicDataset

__all__ = ["PointCloudDynamicDataset"]


class PointCloudDynamicDataset(CapacityBucketingDynamicDataset):
    """A data set whose `infos` have a dict for each sample, with its `"voxel_num"`."""

    infos: list[dict[str, Any]]

    def sorting(self) -> None:
        """Sort `infos` in place, largest first, and number them in `sorted_ids`."""
        self.infos.sort(key=lambda info: -info["voxel_num"])
        self.sorted_ids = [*range(len(self.infos))]
