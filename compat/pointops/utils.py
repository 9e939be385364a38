"""A search and a grouping in one call, and the two ways to say which sample a point is in."""

from torch import Tensor

from compat._ops.points.neighbours import group_neighbours
from compat._ops.points.offsets import dilated_nearest, offset_of_samples, samples_of_points
from compat.pointops.grouping import grouping
from compat.pointops.query import ball_query, knn_query

__all__ = [
    "ball_query_and_group",
    "batch2offset",
    "knn_query_and_group",
    "offset2batch",
    "query_and_group",
]


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the result of `grouping`, and its `idx`, which `knn_query` finds if it is `None`."""
    if idx is None:
        if nsample is None or offset is None:
            raise ValueError("without idx, nsample and offset must be given")
        idx, _ = knn_query(nsample, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def ball_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    max_radio: float | None = None,
    min_radio: float = 0,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the result of `grouping`, and its `idx`, which `ball_query` finds if it is `None`.

    `max_radio` and `min_radio` are the radii.
    """
    if idx is None:
        if nsample is None or offset is None or max_radio is None:
            raise ValueError("without idx, nsample, offset and max_radio must be given")
        idx, _ = ball_query(nsample, max_radio, min_radio, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def query_and_group(
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor | None,
    feat: Tensor,
    idx: Tensor | None,
    offset: Tensor,
    new_offset: Tensor,
    dilation: int = 0,
    with_feat: bool = True,
    with_xyz: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    """Group each centre's nearest points, skipping `dilation` of them after each that is taken.

    In a sample with too few points for that, the steps shrink so as to end at the furthest.

    Args:
        nsample: The number of neighbours.
        xyz: The points, `[points, 3]`.
        new_xyz: The centres, `[centres, 3]`, or `None` for the points themselves.
        feat: The points' features, `[points, channels]`.
        idx: Neighbours `[centres, nsample]` to take without a search, or `None`. Unlike in
            `grouping`, index -1 reads the batch's last point.
        offset: Where each sample of the points ends, `[batch]`.
        new_offset: The same for the centres.
        dilation: How many neighbours to skip between two.
        with_feat: Whether to group. Otherwise only the indices are returned.
        with_xyz: Whether three channels of offsets from the centre go before the features.

    Returns:
        The groups, `[centres, nsample, 3 + channels]` or without the 3, and the indices.
    """
    centres = xyz if new_xyz is None else new_xyz
    if idx is None:
        idx = dilated_nearest(nsample, xyz, offset, centres, new_offset, dilation)
    if not with_feat:
        return idx
    grouped = group_neighbours(feat, xyz, centres, idx, with_xyz, wraps=True)
    return grouped if with_xyz else grouped.to(feat.dtype), idx


def offset2batch(offset: Tensor) -> Tensor:
    """Return each point's sample, as int64 `[points]`, from where each sample ends."""
    return samples_of_points(offset)


def batch2offset(batch: Tensor) -> Tensor:
    """Return where each sample ends, as int32 `[batch]`, from each point's sample."""
    return offset_of_samples(batch)
