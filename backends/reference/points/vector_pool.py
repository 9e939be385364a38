"""The vector pools' searches, by meeting every pair. `compat._ops.points.vector_pool` states each.

The counts are int64 `[batch]`, lie on the host, and add up.
"""

import math
from collections.abc import Iterator
from itertools import accumulate

import torch
from torch import Tensor

from compat._base.devices import uploaded
from compat.backends._shared.points.pairs import chunks, nth_true, square_of, widen_both
from compat.backends._shared.points.vector_pool import sum_members
from compat.backends._shared.scatter.ranks import ranks_in_runs
from compat.backends.reference import backend


@backend.kernel("stacked_neighbours")
def stacked_neighbours(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    reach: float,
    most: int,
    ball: bool,
) -> tuple[Tensor, Tensor]:
    """List the first `most` points of each centre's ball or cube, and the lists' lengths."""
    xyz, centres = widen_both(xyz, centres)
    parts = list(_parts(point_counts.tolist(), centre_counts.tolist(), xyz.device))
    lengths = xyz.new_zeros(len(centres), dtype=torch.int32)
    # Counting first gives the sizes of all parts' lists for one wait.
    for cloud, own in parts:
        inside = _inside(xyz[cloud], centres[own], reach, ball)
        lengths[own] = inside.sum(1, dtype=torch.int32).clamp(max=most)
    on_host, members = lengths.cpu(), [lengths[:0]]
    for cloud, own in parts:
        inside = _inside(xyz[cloud], centres[own], reach, ball)
        inside &= inside.cumsum(1, dtype=torch.int32) <= most
        ranks = torch.arange(1, int(on_host[own].sum()) + 1, device=xyz.device)
        places = nth_true(inside.flatten().cumsum(0, dtype=torch.int32), ranks)
        members.append((places % inside.shape[1] + cloud.start).int())
    return torch.cat(members), lengths


def _parts(
    sizes: list[int], centre_sizes: list[int], device: torch.device
) -> Iterator[tuple[slice, slice]]:
    """Yield each sample's points, if it has any, with each run of its centres."""
    starts = zip(accumulate(sizes, initial=0), accumulate(centre_sizes, initial=0), strict=True)
    for size, centres, (start, first) in zip(sizes, centre_sizes, starts, strict=False):
        for run in chunks(centres if size else 0, size, device):
            own = slice(first + run.start, first + min(run.stop, centres))
            yield slice(start, start + size), own


def _inside(xyz: Tensor, centres: Tensor, reach: float, ball: bool) -> Tensor:
    """Return whether each point is in each centre's neighbourhood, as `[centres, points]`."""
    offsets = (xyz[:, axis] - centres[:, axis, None] for axis in range(3))
    if ball:
        x, y, z = (offset.square_() for offset in offsets)
        return x.add_(y).add_(z) <= square_of(reach, xyz.dtype)
    x, y, z = (offset.abs_() <= reach for offset in offsets)
    return x & y & z


@backend.kernel("three_nn_among")
def three_nn_among(
    xyz: Tensor, targets: Tensor, members: Tensor, starts: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the squared distances to the three nearest points of each list, and their indices."""
    nearest = torch.full_like(targets, torch.inf, memory_format=torch.contiguous_format)
    indices = torch.full_like(nearest, -1, dtype=torch.int32)
    longest = int(lengths.amax()) if len(lengths) else 0
    slots = torch.arange(longest, device=xyz.device)
    xyz, targets = widen_both(xyz, targets)
    for part in chunks(len(targets) if longest else 0, targets.shape[1] * longest, xyz.device):
        places = (starts[part, None] + slots).clamp(max=len(members) - 1)
        listed = members.index_select(0, places.flatten())
        points = xyz.index_select(0, listed).view(len(places), 1, longest, 3)
        squares = torch.where(slots < lengths[part, None, None], 0, torch.inf).to(xyz.dtype)
        for axis in range(3):
            squares = (targets[part, :, axis, None] - points[..., axis]).square_().add_(squares)
        best, found = _three_least(squares.nan_to_num_(torch.inf, torch.inf))
        chosen = listed.view_as(places).gather(1, found.flatten(1)).view_as(found)
        nearest[part], indices[part] = best, torch.where(best < torch.inf, chosen, -1)
    return nearest, indices


def _three_least(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the three least values, which it overwrites, and their first places.

    The least stands in for any that is infinite.
    """
    found = []
    for _ in range(3):
        found.append(values.min(2, keepdim=True))
        values.scatter_(2, found[-1].indices, torch.inf)
    least, places = (torch.cat(columns, 2) for columns in zip(*found, strict=True))
    exists = least < torch.inf
    return least.where(exists, least[..., :1]), places.where(exists, places[..., :1])


@backend.kernel("vector_pool")
def vector_pool(
    features: Tensor,
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    reach: float,
    most: int,
    ball: bool,
    grid: tuple[int, ...],
    first_only: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each cell's sums of features and of offsets, its count, and the cells' members."""
    xyz, centres = widen_both(xyz, centres)
    counts, candidates = (point_counts, centre_counts), len(xyz) if first_only else most
    points, lengths = stacked_neighbours(xyz, centres, *counts, reach, candidates, ball)
    ranks = torch.arange(1, len(points) + 1, device=xyz.device)
    owners = nth_true(lengths.cumsum(0), ranks)
    cells = _cells(xyz.index_select(0, points) - centres.index_select(0, owners), reach, grid)
    slots, order = (owners * math.prod(grid) + cells).sort(stable=True)
    if first_only:
        # Back in their own order, each centre keeps the earliest of its cells' first points.
        firsts = order[ranks_in_runs(slots) == 0]
        earliest, places = firsts.sort()
        turns = ranks_in_runs(owners.index_select(0, earliest))
        order = firsts[torch.empty_like(turns).index_copy_(0, places, turns) < most]
    members = torch.stack([points, owners.int(), cells.int()], 1).index_select(0, order)
    return sum_members(features, xyz, centres, members, math.prod(grid))


def _cells(offsets: Tensor, reach: float, grid: tuple[int, ...]) -> Tensor:
    """Return the cell of each offset `[members, 3]` from a centre."""
    half = offsets.new_full((3,), reach)
    counts = uploaded(torch.tensor(grid, dtype=offsets.dtype, device="cpu"), offsets.device)
    along = ((offsets + half) / (half * 2 / counts)).floor().nan_to_num(0).clamp(min=0)
    x, y, z = along.minimum(counts).long().unbind(1)
    return ((x * grid[1] + y) * grid[2] + z).clamp(max=math.prod(grid) - 1)
