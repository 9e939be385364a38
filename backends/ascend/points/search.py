"""Furthest-point sampling, and nearest neighbours."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from compat.backends._shared.layout import joined, padded_to, pieces
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.search_corrections import nearest_by, shrunk
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

_POINTS = 383166 // 3  # In one call, over the whole batch.
_NEIGHBOURS = 99
_ANY_TIE = "of equally near points, any may come first; no empty tensor"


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


def _knn_declines(xyz: Tensor, centres: Tensor, k: int) -> Iterator[str]:
    yield from unfit_for("knn", xyz, centres)
    if min(k, xyz.shape[1]) > _NEIGHBOURS:
        yield f"k is over {_NEIGHBOURS}"


@backend.kernel(
    "knn", declines=_knn_declines, needs=mx_driving, limits=f"{_ANY_TIE}; k up to {_NEIGHBOURS}"
)
@on_its_device
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return _nearest(xyz, centres, k).transpose(1, 2).contiguous()


@backend.kernel("three_nn", declines=partial(unfit_for, "knn"), needs=mx_driving, limits=_ANY_TIE)
@on_its_device
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """The vendor's `three_nn` runs the same kernel as its `knn`, and has no gradient."""
    return three_nearest(_nearest, target, source)


@backend.kernel(
    "chamfer_distance", declines=partial(unfit_for, "knn"), needs=mx_driving, limits=_ANY_TIE
)
@on_its_device
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return nearest_both_ways(_nearest, xyz1, xyz2)


def _search(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    found: Tensor = mx_driving[""].knn(k, padded_to(3, xyz), padded_to(3, centres), False)
    return found.transpose(1, 2)


def _nearest(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return nearest_by(_search, xyz, centres, k).contiguous()
