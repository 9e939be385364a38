"""Furthest-point sampling, and nearest neighbours."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._shared.layout import joined, pieces
from compat.backends._shared.points.search_corrections import shrunk
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

_POINTS = 383166 // 3  # In one call, over the whole batch.


def _declines(xyz: Tensor, count: int) -> Iterator[str]:
    yield from unfit_for("furthest_point_sampling", xyz)
    if xyz.shape[1] > _POINTS:
        yield f"a cloud has over {_POINTS} points"
    if not 0 < count <= xyz.shape[1]:
        yield "the count is 0, or more than there are points"


@backend.kernel(
    "furthest_point_sample",
    declines=_declines,
    needs=mx_driving,
    limits=f"up to {_POINTS} points in a cloud; a count from 1 to the number of points",
)
@on_its_device
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    xyz = xyz.float()
    usable = xyz.isfinite().all(2)
    first = usable.float().argmax(1, keepdim=True)
    # As a copy of the first finite point, one that is not finite is never the furthest.
    spare = xyz.gather(1, first[..., None].expand(-1, 1, 3)).nan_to_num(0, 0, 0)
    clouds = pieces(shrunk(torch.where(usable[..., None], xyz, spare)), _POINTS // xyz.shape[1], 0)
    chosen = joined([mx_driving[""].furthest_point_sampling(part, count) for part in clouds], 0)
    # If point 0 is such a copy, it still leads, and the point that it stood for comes second.
    late = torch.where(chosen == 0, first.int(), chosen)[:, :-1]
    return torch.where(usable[:, :1], chosen, torch.cat([chosen[:, :1], late], 1))


def _table_declines(table: Tensor, count: int) -> Iterator[str]:
    yield from unfit_for("furthest_point_sample_with_dist", table)
    if count == 0:
        yield "the count is 0"
    if table.numel() >= 2**31:
        yield "the table is too large for 32-bit offsets"


@backend.kernel(
    "furthest_point_sample_with_dist",
    declines=_table_declines,
    needs=mx_driving,
    limits="a count above 0; under 2^31 values; a negative distance counts as 0",
)
@on_its_device
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    """The vendor caps distances at 1e10, and never takes a point whose distance is 0."""
    usable, table = table.diagonal(dim1=1, dim2=2).isfinite(), table.float()
    largest = table.nan_to_num(0, 0, 0).amax((1, 2), keepdim=True)
    scale = torch.where(largest > 2.0**80, 2.0**-96, torch.where(largest > 2.0**32, 2.0**-48, 1))
    table = (table * scale).nan_to_num_(1e10).clamp_(2.0**-120, 1e10).mul_(usable[:, None])
    chosen: Tensor = mx_driving[""].furthest_point_sample_with_dist(table.contiguous(), count)
    return chosen
