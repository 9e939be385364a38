"""PointNet++'s grouping of points and their features around centres."""

from torch import Tensor, nn

from compat._base.errors import BadValueError
from compat._ops._joining import join
from compat._ops.points import gather as point_gather
from compat._ops.points import groups as point_groups
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops.ball_query import ball_query
from compat.mmcv.ops.knn import knn

__all__ = ["GroupAll", "GroupingOperation", "QueryAndGroup", "grouping_operation"]


@applied
def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """Return the features of the points in each group of indices.

    Given both counts, the samples are stacked. They then lie one after another without a batch
    axis, and an index counts from its own sample's first point. In a stacked sample without points,
    index 0 reads zeros.

    Args:
        features: `[batch, channels, points]`, or `[points, channels]` if stacked. They get a
            gradient.
        indices: `[batch, groups, size]` in int32 or int64, or `[groups, size]` if stacked.
        features_batch_cnt: The number of points in each stacked sample, `[batch]` in int32 or
            int64.
        indices_batch_cnt: The number of groups in each stacked sample, likewise.

    Returns:
        `[batch, channels, groups, size]`, or `[groups, channels, size]` if stacked.

    Raises:
        ValueError: If an index is outside its sample's points, or the counts do not add up to the
            rows. A GPU reports these as `gather_points` does.
    """
    if features_batch_cnt is None or indices_batch_cnt is None:
        return point_gather.group_points(features, indices)
    return point_gather.stacked_group_points(
        features, indices, features_batch_cnt, indices_batch_cnt
    )


class GroupingOperation(Function):
    """The autograd function whose `apply` is `grouping_operation`."""

    apply = staticmethod(grouping_operation)


class QueryAndGroup(nn.Module):
    """A layer that finds the points around each centre, and gathers their offsets and features.

    Args:
        max_radius: The radius for `ball_query`, or `None` to take the nearest points by `knn`.
        sample_num: The number of points in each group.
        min_radius: The least distance, for `ball_query`.
        use_xyz: Whether the points' offsets from their centre come before their features.
        return_grouped_xyz: Whether to return the grouped points' own coordinates too.
        normalize_xyz: Whether to divide the offsets by `max_radius`, which must then be given.
        uniform_sample: Whether a group lists its distinct points by rising index, and is then
            padded with random ones of them.
        return_unique_cnt: Whether to return each group's number of distinct points too. It needs
            `uniform_sample`.
        return_grouped_idx: Whether to return the grouped points' indices too.
    """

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
            raise BadValueError("return_unique_cnt needs uniform_sample")
        if normalize_xyz and max_radius is None:
            raise BadValueError("normalize_xyz needs a max_radius")
        self.max_radius, self.min_radius, self.sample_num = max_radius, min_radius, sample_num
        self.use_xyz, self.normalize_xyz = use_xyz, normalize_xyz
        self.uniform_sample, self.return_unique_cnt = uniform_sample, return_unique_cnt
        self.return_grouped_xyz, self.return_grouped_idx = return_grouped_xyz, return_grouped_idx

    def forward(
        self, points_xyz: Tensor, center_xyz: Tensor, features: Tensor | None = None
    ) -> Tensor | tuple[Tensor, ...]:
        """Return the offsets and features of the points around each centre.

        Args:
            points_xyz: `[batch, points, 3]`.
            center_xyz: `[batch, centres, 3]`.
            features: `[batch, channels, points]`. It may be `None` only with `use_xyz`.

        Returns:
            `[batch, 3 + channels, centres, sample_num]`, where the 3 offsets are present with
            `use_xyz`, and the channels with `features`. If more was asked for, the result is a
            tuple. It goes on with whichever were requested of the coordinates,
            `[batch, 3, centres, sample_num]`, the counts, `[batch, centres]` in float32, and the
            indices, `[batch, centres, sample_num]` in int32.
        """
        if features is None and not self.use_xyz:
            raise BadValueError("features must be given unless use_xyz is set")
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
        """Return the indices of each centre's points, as `[batch, centres, sample_num]`."""
        if self.max_radius is None:
            return knn(self.sample_num, points, centres, False).transpose(1, 2).contiguous()
        return ball_query(self.min_radius, self.max_radius, self.sample_num, points, centres)


class GroupAll(nn.Module):
    """A layer that treats all of a sample's points as one group.

    Args:
        use_xyz: Whether the points' coordinates come before their features.
    """

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        """Return the coordinates and features of all the points, with an axis for the one group.

        Args:
            xyz: `[batch, points, 3]`.
            new_xyz: Ignored. It stands where `QueryAndGroup` takes the centres.
            features: `[batch, channels, points]`, or `None` for the coordinates alone, whatever
                `use_xyz` says.

        Returns:
            `[batch, 3 + channels, 1, points]`, or `[batch, channels, 1, points]` without `use_xyz`.
        """
        if features is None:
            features = xyz.transpose(1, 2)
        elif self.use_xyz:
            features = point_groups.with_coordinates(xyz, features)
        return features[:, :, None]
