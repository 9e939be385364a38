"""Ball query, nearest neighbours and the chamfer distance by mmcv."""

import math

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.search_corrections import nearest_by, within_reach
from compat.backends.upstream._mmcv import contiguous_float
from compat.backends.upstream._mmcv_kernel import launch_limit, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension

_LAUNCH = launch_limit("samples", "centres", lambda centres: centres.shape[:2])
_MOST_NEIGHBOURS = 100


@mmcv_kernel(
    "ball_query",
    on_npu="ball_query_forward_npu",
    values_made=lambda centres, count: math.prod(centres.shape[:2]) * count,
    limits=[_LAUNCH],
)
def ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    indices = xyz.new_zeros(*centres.shape[:2], count, dtype=torch.int32)
    mmcv_extension.ball_query_forward(
        contiguous_float(centres),
        contiguous_float(xyz),
        indices,
        b=len(xyz),
        n=xyz.shape[1],
        m=centres.shape[1],
        min_radius=min_radius,
        max_radius=max_radius,
        nsample=count,
    )
    return indices


@mmcv_kernel(
    "knn",
    values_made=lambda centres, k: math.prod(centres.shape[:2]) * k,
    limits=[
        _LAUNCH,
        Limit(
            f"k up to {_MOST_NEIGHBOURS}", lambda xyz, k: min(k, xyz.shape[1]) <= _MOST_NEIGHBOURS
        ),
    ],
    note="of equally near points, any may come first",
)
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return nearest_by(_heap_search, xyz, centres, k).transpose(1, 2).contiguous()


def _heap_search(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    squares = centres.new_zeros(*centres.shape[:2], k)
    indices = torch.zeros_like(squares, dtype=torch.int32)
    sizes = {"b": len(xyz), "n": xyz.shape[1], "m": centres.shape[1], "nsample": k}
    mmcv_extension.knn_forward(xyz, centres, indices, squares, **sizes)
    return indices


@mmcv_kernel("chamfer_distance", on_npu="chamfer_distance_forward_npu")
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    clouds, usable = zip(*within_reach(xyz1.detach(), xyz2.detach()), strict=True)
    # mmcv reads points four at a time, past the end too. Copies of point 0 fill that room.
    filled = [torch.cat([c, c[:, :1].expand(-1, -c.shape[1] % 4, 2)], 1) for c in clouds]
    squares = [cloud.new_zeros(cloud.shape[:2]) for cloud in filled]
    indices = [torch.zeros_like(each, dtype=torch.int32) for each in squares]
    mmcv_extension.chamfer_distance_forward(*filled, *squares, *indices)
    found = [at[:, : ok.shape[1], None] * ok for at, ok in zip(indices, usable, strict=True)]
    nearest = [at * (at < other.shape[1]) for at, other in zip(found, clouds[::-1], strict=True)]
    return nearest_both_ways(lambda *_: nearest.pop(0), xyz1, xyz2)


@mmcv_kernel(
    "three_nn", limits=[launch_limit("samples", "targets", lambda target: target.shape[:2])]
)
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    return three_nearest(_three_nearest, target, source)


def _three_nearest(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    squares = centres.new_empty(centres.shape)
    indices = torch.empty_like(squares, dtype=torch.int32)
    mmcv_extension.three_nn_forward(
        contiguous_float(centres),
        contiguous_float(xyz),
        squares,
        indices,
        b=len(xyz),
        n=centres.shape[1],
        m=xyz.shape[1],
    )
    # mmcv names point 0 for each neighbour that is infinitely far, and we the lowest not yet named.
    for place in range(1, min(k, xyz.shape[1])):
        lowest = torch.zeros_like(indices[..., :1])
        for _ in range(place):
            lowest += (indices[..., :place] == lowest).any(2, keepdim=True)
        indices[..., place] = torch.where(
            squares[..., place].isinf(), lowest[..., 0], indices[..., place]
        )
    return indices
