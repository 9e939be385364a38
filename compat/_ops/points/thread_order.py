"""Furthest-point sampling that settles ties as PointNet++'s CUDA kernel does.

Its thread t meets the points t, t + threads and so on, and keeps the first of equals. The threads
then meet in pairs, half of them apart at first, and the lower of a pair wins a tie. So the winner
is the one whose number is least when its bits are reversed. Our ops let the lower index win, so
they are given the points in that order. A small cloud gets fewer threads, but at least half as many
as it has points, which leaves that order as it is.
"""

from itertools import accumulate

import torch
from torch import Tensor

from compat._base.deferred_checks import defers
from compat._base.devices import uploaded
from compat._base.exporting import is_exporting_to_onnx
from compat._ops._checks.points import checked_counts
from compat._ops.points._clouds import check_clouds
from compat._ops.points._stacks import check_stack
from compat._ops.points.furthest import (
    furthest_point_sample,
    furthest_point_sample_with_dist,
    stacked_furthest_point_sample,
)
from compat.backends._shared.points.furthest import by_reversed_bits
from compat.backends.onnx._steps import runs

_THREADS = 1024


def _turns(threads: int) -> Tensor:
    """Return the numbers of at least so many threads, each with its bits reversed."""
    turns = torch.zeros(1, dtype=torch.int32, device="cpu")
    for _ in range(max(threads - 1, 0).bit_length()):
        turns = torch.cat([2 * turns, 2 * turns + 1])
    return turns


def _sorted_by_turn(samples: Tensor, places: Tensor) -> Tensor:
    """Return `_by_precedence` of each sample, in a way that holds for any numbers of points."""
    turns = _turns(_THREADS).to(places)[places % _THREADS]
    return ((samples * _THREADS + turns) * 2**31 + places).argsort().int()


def _by_precedence(points: int) -> Tensor:
    """Return the points' indices on the host, with the winners of ties first."""
    if is_exporting_to_onnx():
        places = torch.arange(points, device="cpu")
        return _sorted_by_turn(torch.zeros_like(places), places)
    turns = _turns(min(points, _THREADS))
    order = turns[:, None] + torch.arange(0, points, _THREADS, dtype=torch.int32, device="cpu")
    return order[order < points]


def _precedence_in(clouds: Tensor) -> Tensor:
    """Return `_by_precedence` on the clouds' device. A GPU would wait for a copy, so it sorts."""
    if defers(clouds):
        return by_reversed_bits(clouds.shape[1], clouds.device).int()
    return _by_precedence(clouds.shape[1]).to(clouds.device)


def furthest_by_threads(xyz: Tensor, count: int) -> Tensor:
    """Run `furthest_point_sample` with the CUDA kernel's choice among equally far points."""
    check_clouds(3, points=xyz)
    order = _precedence_in(xyz)
    chosen = furthest_point_sample(xyz.detach().index_select(1, order), count)
    return order.index_select(0, chosen.flatten()).view_as(chosen)


def furthest_in_table_by_threads(distances: Tensor, count: int) -> Tensor:
    """Run `furthest_point_sample_with_dist` on `[batch, points, points]` with that choice."""
    order = _precedence_in(distances)
    rows = order.long()
    chosen = furthest_point_sample_with_dist(distances.detach()[:, rows[:, None], rows], count)
    return order.index_select(0, chosen.flatten()).view_as(chosen)


def stacked_furthest_by_threads(
    xyz: Tensor, point_counts: Tensor, pick_counts: Tensor, names: tuple[str, str]
) -> Tensor:
    """Run `stacked_furthest_point_sample` with that choice in each sample."""
    check_stack("points", xyz, 3)
    counts = checked_counts(names[0], point_counts, xyz.shape[0], "batch")
    if is_exporting_to_onnx():
        order = _sorted_by_turn(*runs(counts, xyz.shape[0]))
    else:
        sizes = counts.tolist() or [0]
        samples = zip(sizes, accumulate(sizes, initial=0), strict=False)
        order = torch.cat([_by_precedence(size) + start for size, start in samples])
    order = order.to(xyz.device) if is_exporting_to_onnx() else uploaded(order, xyz.device)
    points = xyz.detach().index_select(0, order)
    chosen = stacked_furthest_point_sample(points, counts, pick_counts, names)
    return order.index_select(0, chosen)
