"""Groups of points around centres, and their features."""

from torch import Tensor, nn

from compat._ops._joining import join
from compat._ops.points import gather as point_gather
from compat._ops.points import groups as point_groups
from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function

__all__ = ["GroupAll", "GroupingOperation", "QueryAndGroup", "grouping_operation"]


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """`[batch, channels, groups, size]`; with both counts, stacked `[groups, channels, size]`."""
    if features_batch_cnt is None or indices_batch_cnt is None:
        return point_gather.group_points(features, indices)
    return point_gather.stacked_group_points(
        features, indices, features_batch_cnt, indices_batch_cnt
    )


class GroupingOperation(Function):
    apply = staticmethod(grouping_operation)


class QueryAndGroup(nn.Module):
    """Groups by a ball, or by the nearest neighbours if `max_radius` is `None`."""

    def __init__(
        self,
        max_radius: float | None,
        sample_num: int,
        min_radius: float = 0.0,
        use_xyz: bool = True,
        return_grouped_xyz: bool = False,
        normalize_xyz: bool = False,
        uniform_sample: bool = False,
        return_unique_cnt: bool = False,
        return_grouped_idx: bool = False,
    ) -> None:
        super().__init__()
        if return_unique_cnt and not uniform_sample:
            raise ValueError("return_unique_cnt needs uniform_sample")
        if normalize_xyz and max_radius is None:
            raise ValueError("normalize_xyz needs a max_radius")
        self.max_radius, self.min_radius, self.sample_num = max_radius, min_radius, sample_num
        self.use_xyz, self.normalize_xyz = use_xyz, normalize_xyz
        self.uniform_sample, self.return_unique_cnt = uniform_sample, return_unique_cnt
        self.return_grouped_xyz, self.return_grouped_idx = return_grouped_xyz, return_grouped_idx

    def forward(
        self, points_xyz: Tensor, center_xyz: Tensor, features: Tensor | None = None
    ) -> Tensor | tuple[Tensor, ...]:
        if features is None and not self.use_xyz:
            raise ValueError("features must be given unless use_xyz is set")
        indices = self._find_neighbours(points_xyz, center_xyz)
        counts = None
        if self.uniform_sample:
            indices, counts = point_groups.resample_evenly(indices)
        xyz = grouping_operation(points_xyz.transpose(1, 2), indices)
        unit = self.max_radius if self.normalize_xyz else None
        output = point_groups.offsets_from_centres(xyz, center_xyz, unit)
        if features is not None:
            grouped = grouping_operation(features, indices)
            output = join([output, grouped], 1) if self.use_xyz else grouped
        extras = []
        if self.return_grouped_xyz:
            extras.append(xyz)
        if self.return_unique_cnt and counts is not None:
            extras.append(counts)
        if self.return_grouped_idx:
            extras.append(indices)
        return (output, *extras) if extras else output

    def _find_neighbours(self, points: Tensor, centres: Tensor) -> Tensor:
        if self.max_radius is None:
            return point_search.knn(points, centres, self.sample_num).transpose(1, 2).contiguous()
        return point_search.ball_query(
            points, centres, self.min_radius, self.max_radius, self.sample_num
        )


class GroupAll(nn.Module):
    """All the points as one group."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        if features is None:
            features = xyz.transpose(1, 2)
        elif self.use_xyz:
            features = point_groups.with_coordinates(xyz, features)
        return features[:, :, None]
