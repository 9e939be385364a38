"""Searches among stacked points, against torch_cluster, and on clouds that are half padding."""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType

import torch
from torch import Tensor

import compat.torch_cluster as ours
from compat._bench.cases import Contest, Options
from compat._bench.workloads import Unavailable, optional
from compat._bench.workloads.gpu._inputs import cloud, integers, normal, scan_of, size
from compat.mmcv import ops

_SEARCHES_OF_A_CLOUD: dict[str, Callable[[Tensor], object]] = {
    "knn of 16": lambda xyz: ops.knn(16, xyz),
    "three_nn": lambda xyz: ops.three_nn(xyz, xyz[:, ::4]),
    "chamfer_distance": lambda xyz: ops.chamfer_distance(xyz[..., :2], xyz[:, ::2, :2]),
    "ball_query of 32 within 0.2": lambda xyz: ops.ball_query(0, 0.2, 32, xyz, xyz),
    "furthest_point_sample of 4,096": lambda xyz: ops.furthest_point_sample(xyz, size(4096)),
}


def bench(options: Options) -> Iterator[Contest | str]:
    """Yield torch_cluster's functions, and then mmcv's searches with and without padding."""
    try:
        peers = {"torch_cluster": optional("torch_cluster")}
    except Unavailable as error:
        peers = {}
        yield f"No comparison with torch_cluster: {error}."
    for title, job in _stacked_jobs(options).items():
        theirs = {name: partial(job, library) for name, library in peers.items()}
        yield Contest(title, partial(job, ours), theirs, threads=2)
    whole = cloud(scan_of(options), 1, 80_000)
    padded = whole.clone()
    padded[:, whole.shape[1] // 2 :] = 0
    for title, search in _SEARCHES_OF_A_CLOUD.items():
        yield Contest(
            f"{title}, 80,000 points of which half lie at the origin",
            partial(search, padded),
            {"compat without padding": partial(search, whole)},
            threads=2,
        )


def _stacked_jobs(options: Options) -> dict[str, Callable[[ModuleType], object]]:
    xyz, batch = _stacked(cloud(scan_of(options), 2, 16_384))
    features, owners = _stacked(normal(8, 1024, 64))
    atoms, molecules = _stacked(normal(1024, 20, 3) * 2)
    centres, centre_batch = xyz[::4].contiguous(), batch[::4].contiguous()
    row, col = integers(100_000, 2, 1_000_000, dtype=torch.int64)
    starts, cell = row[:100_000], xyz.new_full([3], 0.1)
    scans = "2 by 16,384 points"
    return {
        f"knn_graph of 16, {scans}": lambda lib: lib.knn_graph(xyz, 16, batch),
        "knn_graph of 20, 8 by 1,024 points of 64 features": lambda lib: lib.knn_graph(
            features, 20, owners
        ),
        f"radius of 32 within 0.8, {scans}": lambda lib: lib.radius(
            xyz, centres, 0.8, batch, centre_batch
        ),
        "radius_graph, 1,024 molecules of 20 atoms": lambda lib: lib.radius_graph(
            atoms, 5.0, molecules
        ),
        f"fps of a quarter, {scans}": lambda lib: lib.fps(xyz, batch, 0.25, False),
        f"nearest among a quarter, {scans}": lambda lib: lib.nearest(
            xyz, centres, batch, centre_batch
        ),
        f"grid_cluster, {scans}": lambda lib: lib.grid_cluster(xyz, cell),
        "graclus_cluster, 1,000,000 edges": lambda lib: lib.graclus_cluster(row, col),
        "random_walk, 100,000 walks of 20 steps": lambda lib: lib.random_walk(row, col, starts, 20),
    }


def _stacked(clouds: Tensor) -> tuple[Tensor, Tensor]:
    """Return a batch's points one after another, and each one's sample."""
    samples = torch.arange(len(clouds), device=clouds.device)
    return clouds.flatten(0, 1), samples.repeat_interleave(clouds.shape[1])
