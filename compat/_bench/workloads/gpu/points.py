"""Point clouds, at the sizes of PointRCNN, PAConv, Part-A2, SECOND and PointPillars."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._bench.cases import Options, Plan
from compat._bench.lidar.voxels import Scan
from compat._bench.workloads.gpu._inputs import (
    cars,
    cloud,
    integers,
    learning,
    normal,
    scan_of,
    shares,
    size,
)
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plain, plans

_SWEEP = 120_000


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for searches, gathers, pools over boxes, and voxels."""
    scan = scan_of(options)
    return plans([*_searches(scan), *_gathers(), *_box_pools(scan), *_voxels(scan)])


def _searches(scan: Scan) -> Iterator[Job]:
    points = partial(cloud, scan, 4)
    title = "4 by 16,384 points to 4,096"
    yield mmcv_job("furthest_point_sample", title, lambda: (points(16384), size(4096)))
    yield mmcv_job(
        "furthest_point_sample_with_dist",
        "4 by 4,096 points to 512",
        lambda: (_distances(points(4096)), size(512)),
    )
    yield mmcv_job(
        "ball_query",
        "32 of 4 by 16,384 points for 4,096 centres",
        lambda: (0.0, 0.5, 32, points(16384), points(4096)),
        {"plain torch": plain(_ball_query)},
    )
    yield mmcv_job(
        "ball_query",
        "stacked, 16 of 4 by 16,384 points for 2,048 centres",
        lambda: (0.0, 0.8, 16, *_stacked(points(16384), points(2048))),
    )
    yield mmcv_job(
        "knn",
        "16 of 4 by 4,096 points for 1,024 centres",
        lambda: (16, points(4096), points(1024)),
        {"plain torch": plain(lambda k, xyz, centres: _nearest(centres, xyz, k).indices.mT.int())},
    )
    yield mmcv_job(
        "three_nn",
        "4 by 16,384 points among 4,096",
        lambda: (points(16384), points(4096)),
        {"plain torch": plain(partial(_nearest, count=3))},
    )
    yield mmcv_job(
        "chamfer_distance",
        "8 by 2,048 points",
        lambda: (learning(8, 2048, 2), learning(8, 2048, 2)),
        {"plain torch": plain(_chamfer_distance)},
        trains=True,
    )


def _gathers() -> Iterator[Job]:
    job = partial(mmcv_job, trains=True)
    yield job(
        "grouping_operation",
        "4 by 96 by 4,096 features to 1,024 groups of 32",
        lambda: (learning(4, 96, 4096), integers(4096, 4, 1024, 32)),
        {"plain torch": plain(_gather)},
    )
    yield job(
        "gather_points",
        "4 by 3 by 16,384 features to 4,096",
        lambda: (learning(4, 3, 16384), integers(16384, 4, 4096)),
        {"plain torch": plain(_gather)},
    )
    yield job(
        "three_interpolate",
        "4 by 256 by 4,096 features to 16,384",
        lambda: (learning(4, 256, 4096), integers(4096, 4, 16384, 3), shares(4, 16384, 3)),
        {"plain torch": plain(lambda x, index, share: (_gather(x, index) * share[:, None]).sum(3))},
    )
    yield job(
        "assign_score_withk",
        "8 by 1,024 points, 256 groups of 32, 16 kernels of 64",
        lambda: (
            learning(8, 256, 32, 16),
            learning(8, 1024, 16, 64),
            learning(8, 1024, 16, 64),
            integers(1024, 8, 256, 32, dtype=torch.int64),
        ),
        compiles=True,
    )


def _box_pools(scan: Scan) -> Iterator[Job]:
    yield mmcv_job(
        lambda ops: ops.RoIAwarePool3d(14, 128, "max"),
        "RoIAwarePool3d, 128 boxes over 16,384 points",
        lambda: (cars(scan, 1, 128)[0], cloud(scan, 1, 16384)[0], learning(16384, 16)),
        trains=True,
    )
    yield mmcv_job(
        lambda ops: ops.RoIPointPool3d(size(512)),
        "RoIPointPool3d, 2 by 128 boxes over 16,384 points",
        lambda: (cloud(scan, 2, 16384), normal(2, 16384, 130), cars(scan, 2, 128)),
        compiles=True,
    )


def _voxels(scan: Scan) -> Iterator[Job]:
    def sweep(*limits: int) -> tuple[Any, ...]:
        points = cloud(scan, 1, _SWEEP, columns=4)[0]
        return points, scan.settings.voxel_size, scan.settings.bounds, *limits

    def pillars() -> tuple[Any, ...]:
        points = cloud(scan, 1, _SWEEP)[0]
        cells = ((points - points.amin(0)) / points.new_tensor([0.16, 0.16, 100])).int()
        return learning(_SWEEP, 64), cells.flip(1), "max"

    for kind, limits in {
        "hard": (5, 40_000),
        "hard in any order": (5, 40_000, False),
        "dynamic": (-1, -1),
    }.items():
        yield mmcv_job("voxelization", f"{kind}, {_SWEEP:,} points", partial(sweep, *limits))
    title, peers = f"{_SWEEP:,} points of 64 features", {"plain torch": plain(_scatter_max)}
    yield mmcv_job("dynamic_scatter", title, pillars, peers, trains=True)


def _stacked(*clouds: Tensor) -> list[Tensor]:
    """Return each batch's samples one after another, and then each batch's counts."""
    counts = [each.new_full(each.shape[:1], each.shape[1], dtype=torch.int32) for each in clouds]
    return [*(each.flatten(0, 1) for each in clouds), *counts]


def _distances(points: Tensor) -> Tensor:
    return torch.cdist(points, points)


def _nearest(queries: Tensor, points: Tensor, count: int) -> Any:
    return torch.cdist(queries, points).topk(count, largest=False)


def _ball_query(_: float, radius: float, count: int, xyz: Tensor, centres: Tensor) -> Tensor:
    end = xyz.shape[1]
    rows = torch.arange(end, dtype=torch.int32, device=xyz.device)
    firsts = rows.where(torch.cdist(centres, xyz) < radius, end).topk(count, largest=False).values
    return firsts.where(firsts < end, firsts[..., :1] % end)


def _chamfer_distance(first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
    squares = (first[:, :, None] - second[:, None]).square().sum(3)
    there, back = squares.min(2), squares.min(1)
    return there.values, back.values, there.indices, back.indices


def _gather(features: Tensor, indices: Tensor) -> Tensor:
    places = indices.flatten(1).long()[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, places).view(*features.shape[:2], *indices.shape[1:])


def _scatter_max(features: Tensor, cells: Tensor, _: str) -> tuple[Tensor, Tensor]:
    voxels, owners = cells.unique(dim=0, return_inverse=True)
    lowest = features.new_full((len(voxels), features.shape[1]), -torch.inf)
    return lowest.scatter_reduce(0, owners[:, None].expand_as(features), features, "amax"), voxels
