"""Searches among points: in batches by mmcv, and in stacks by torch_cluster."""

import math

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.search_corrections import (
    nearest_by,
    pointers,
    rows_from_edges,
    within_reach,
)
from compat.backends._shared.points.stacked import with_squares
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.upstream import backend
from compat.backends.upstream._giving_way import after_triton, in_16_bits_after_triton
from compat.backends.upstream._libraries import torch_cluster
from compat.backends.upstream._mmcv import contiguous_float
from compat.backends.upstream._mmcv_kernel import launch_limit, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension
from compat.backends.upstream.points import _cluster

_LAUNCH = launch_limit("samples", "centres", lambda centres: centres.shape[:2])
_MOST_NEIGHBOURS = 100
_CLUSTER_REACH = 1e4  # On a GPU, torch_cluster finds no point that is 1e5 away or more.
# On a CPU, torch_cluster keeps whichever neighbours its tree meets first.
_FIRST_BY_ROW_ON = {"cuda"}


@mmcv_kernel(
    "ball_query",
    on_npu="ball_query_forward_npu",
    values_made=lambda centres, count: math.prod(centres.shape[:2]) * count,
    limits=[_LAUNCH],
    **in_16_bits_after_triton(),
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
    **after_triton(note="of equally near points, any may come first"),
)
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return nearest_by(_heap_search, xyz, centres, k).transpose(1, 2).contiguous()


def _heap_search(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    squares = centres.new_zeros(*centres.shape[:2], k)
    indices = torch.zeros_like(squares, dtype=torch.int32)
    sizes = {"b": len(xyz), "n": xyz.shape[1], "m": centres.shape[1], "nsample": k}
    mmcv_extension.knn_forward(xyz, centres, indices, squares, **sizes)
    return indices


@mmcv_kernel("chamfer_distance", on_npu="chamfer_distance_forward_npu", **after_triton())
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
    "three_nn",
    limits=[launch_limit("samples", "targets", lambda target: target.shape[:2])],
    **after_triton(),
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


@backend.kernel(
    "stacked_knn",
    needs=torch_cluster,
    declines=_cluster.declines,
    dtypes=_cluster.DTYPES,
    limits=[
        NO_EMPTY_TENSOR,
        Limit(f"k up to {_MOST_NEIGHBOURS}", lambda k: k <= _MOST_NEIGHBOURS),
    ],
    **after_triton(note="on a CPU, of equally near points any may come first"),
)
def stacked_knn(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    xyz, centres = xyz.float(), centres.float()
    both = torch.cat([xyz, centres])
    usable = (both.abs() < 2**63).all(1, keepdim=True)
    # On a CPU its tree cannot hold a NaN, so such points move beyond all the others.
    both = _cluster.scaled_to(_CLUSTER_REACH, torch.where(usable, both, 0)[None])[0]
    both[:, :1] += 4 * _CLUSTER_REACH * ~usable
    starts = [pointers(counts, xyz.device, torch.int64) for counts in (point_counts, centre_counts)]
    edges = _cluster.cluster_ops().knn(*both.split([len(xyz), len(centres)]), *starts, k, False, 1)
    return with_squares(rows_from_edges(edges, len(centres), k), xyz, centres)


@backend.kernel(
    "stacked_radius",
    needs=torch_cluster,
    declines=_cluster.declines,
    dtypes=_cluster.DTYPES,
    limits=[NO_EMPTY_TENSOR, Limit("a GPU", lambda xyz: xyz.device.type in _FIRST_BY_ROW_ON)],
    **after_triton(),
)
def stacked_radius(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    radius: float,
    count: int,
) -> Tensor:
    starts = [pointers(counts, xyz.device, torch.int64) for counts in (point_counts, centre_counts)]
    clouds = contiguous_float(xyz), contiguous_float(centres)
    edges = _cluster.cluster_ops().radius(*clouds, *starts, radius, count, 1)
    return rows_from_edges(edges, len(centres), count)
