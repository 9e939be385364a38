"""Furthest-point sampling by mx_driving, from points or from a table of distances."""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.layout import joined, padded_to, pieces
from compat.backends._shared.points.search_corrections import furthest_by, scaled_within_reach
from compat.backends._shared.points.stacked import UP_TO_THREE_AXES, furthest_in_stacks
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31, NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_MOST_POINTS = 383166 // 3  # In one call, over the whole batch.


@backend.kernel(
    "furthest_point_sample",
    needs=mx_driving,
    declines=declines_without("furthest_point_sampling"),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        Limit(
            f"up to {_MOST_POINTS:,} points in a cloud", lambda xyz: xyz.shape[1] <= _MOST_POINTS
        ),
        Limit(
            "a count from 1 to the number of points", lambda xyz, count: 0 < count <= xyz.shape[1]
        ),
    ],
)
@on_its_device
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    def choose(finite: Tensor) -> Tensor:
        clouds = pieces(scaled_within_reach(finite), _MOST_POINTS // xyz.shape[1], 0)
        return joined([mx_driving[""].furthest_point_sampling(part, count) for part in clouds], 0)

    return furthest_by(choose, xyz)


@backend.kernel(
    "stacked_furthest_point_sample",
    needs=mx_driving,
    declines=declines_without("furthest_point_sampling"),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        UP_TO_THREE_AXES,
        Limit(
            f"up to {_MOST_POINTS:,} points and choices in a sample",
            lambda point_counts, pick_counts: (
                int(point_counts.maximum(pick_counts).max()) <= _MOST_POINTS
            ),
        ),
    ],
)
@on_its_device
def stacked_furthest_point_sample(xyz: Tensor, point_counts: Tensor, pick_counts: Tensor) -> Tensor:
    return furthest_in_stacks(furthest_point_sample, padded_to(3, xyz), point_counts, pick_counts)


@backend.kernel(
    "furthest_point_sample_with_dist",
    needs=mx_driving,
    declines=declines_without("furthest_point_sample_with_dist"),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        INPUTS_UNDER_2_31,
        Limit("a count above 0", lambda count: count != 0),
    ],
    note="a negative distance counts as 0",
)
@on_its_device
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    """Sample from a table that is first scaled and clamped to suit the vendor's kernel.

    That caps distances at 1e10, and never takes a point whose distance is 0.
    """
    usable, table = table.diagonal(dim1=1, dim2=2).isfinite(), table.float()
    largest = table.nan_to_num(0, 0, 0).amax((1, 2), keepdim=True)
    scale = torch.where(largest > 2.0**80, 2.0**-96, torch.where(largest > 2.0**32, 2.0**-48, 1))
    table = (table * scale).nan_to_num_(1e10).clamp_(2.0**-120, 1e10).mul_(usable[:, None])
    chosen: Tensor = mx_driving[""].furthest_point_sample_with_dist(table.contiguous(), count)
    return chosen
