"""Stacked clouds, as Pointcept and torch_geometric search, cluster and pool them."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from compat._bench.cases import Options, Plan
from compat._bench.lidar.voxels import Scan
from compat._bench.workloads.gpu._inputs import cloud, integers, learning, scan_of, size
from compat._bench.workloads.gpu._jobs import Function, Inputs, Job, Way, plain, plans
from compat.pointgroup_ops import ballquery_batch_p

SAMPLES, POINTS = 4, 20_000
ROWS, GROUPS, CHANNELS = 200_000, 25_000, 64


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for the stacked searches, the clustering and the reductions."""
    scan = scan_of(options)
    return plans([*_searches(scan), *_clustering(scan), *_reductions()])


def _job(
    library: str,
    function: str,
    title: str,
    inputs: Inputs,
    trains: bool = False,
    by_torch: Function | None = None,
) -> Job:
    pick: Callable[[Any], Any] = attrgetter(function)
    ours, peers = Way(f"compat.{library}", pick), {library: Way(library, pick)}
    if by_torch is not None:
        peers["torch"] = plain(by_torch)
    return Job(f"{library}.{function}, {title}", inputs, ours, peers, trains)


def _stack(scan: Scan) -> tuple[Tensor, Tensor, Tensor]:
    """Draw the points, each one's sample, and the row at which each sample ends."""
    points = cloud(scan, SAMPLES, POINTS)
    samples = torch.arange(len(points), device=points.device)
    ends = (samples.int() + 1) * points.shape[1]
    return points.flatten(0, 1), samples.repeat_interleave(points.shape[1]), ends


def _searches(scan: Scan) -> Iterator[Job]:
    def by_ends(*settings: float) -> tuple[Any, ...]:
        points, _, ends = _stack(scan)
        return *settings, points, ends

    def by_samples(setting: float) -> tuple[Any, ...]:
        points, samples, _ = _stack(scan)
        return points, setting, samples

    def to_a_quarter() -> tuple[Any, ...]:
        points, _, ends = _stack(scan)
        return points, ends, ends // 4

    title = f"{SAMPLES} by {POINTS:,} points"
    yield _job("pointops", "knn_query", f"16 of {title}", lambda: by_ends(16))
    yield _job("pointops", "random_ball_query", f"16 of {title}", lambda: by_ends(16, 0.5, 0.0))
    yield _job("pointops", "farthest_point_sampling", f"a quarter of {title}", to_a_quarter)
    yield _job("torch_cluster", "radius_graph", title, lambda: by_samples(0.5))


def _clustering(scan: Scan) -> Iterator[Job]:
    def balls() -> tuple[Any, ...]:
        points, samples, ends = _stack(scan)
        return points, samples.int(), torch.cat([ends.new_zeros(1), ends]), 0.2, 50

    def lists() -> tuple[Any, ...]:
        neighbours, spans = (x.cpu() for x in ballquery_batch_p(*balls()))
        return torch.zeros(len(spans), dtype=torch.int32), neighbours, spans, 10

    title = f"{SAMPLES} by {POINTS:,} points"
    yield _job("pointgroup_ops", "ballquery_batch_p", title, balls)
    yield _job("pointgroup_ops", "bfs_cluster", f"{title}, on the host", lists)


def _reductions() -> Iterator[Job]:
    def scattered() -> tuple[Any, ...]:
        return learning(ROWS, CHANNELS), integers(GROUPS, ROWS, dtype=torch.int64), 0

    def segments() -> tuple[Any, ...]:
        groups = integers(GROUPS, ROWS, dtype=torch.int64).sort().values
        bounds = torch.arange(size(GROUPS) + 1, device=groups.device)
        return learning(ROWS, CHANNELS), torch.searchsorted(groups, bounds), None, "max"

    title = f"{ROWS:,} rows of {CHANNELS} to {GROUPS:,}"
    job = partial(_job, "torch_scatter", trains=True)
    yield job("scatter_max", title, scattered, by_torch=_scatter_max)
    yield job("segment_csr", f"the maximum of {title}", segments, by_torch=_segment_max)


def _scatter_max(rows: Tensor, groups: Tensor, _: int) -> Tensor:
    """Return the maxima alone, since torch does not say which rows won."""
    zeros = rows.new_zeros(size(GROUPS), rows.shape[1])
    return zeros.scatter_reduce(
        0, groups[:, None].expand_as(rows), rows, "amax", include_self=False
    )


def _segment_max(rows: Tensor, starts: Tensor, *_: object) -> Tensor:
    return torch.segment_reduce(rows, "max", offsets=starts, unsafe=True)
