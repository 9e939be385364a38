"""Searches among points by meeting every pair, a run of centres at a time.

Indices are int32, and of equally near points the lower index wins.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import chunks, nth_true, widen_both
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.stacked import (
    nearest_in_stacks,
    sample_by_sample,
    search_in_stacks,
)
from compat.backends.reference import backend

_FEW = 4  # So many passes for the least value cost less than `topk` and the ties that it leaves.


@backend.kernel("ball_query")
def ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    """Return the first `count` points in each centre's ball, as `[batch, centres, count]`.

    `xyz` is `[batch, points, 3]`, and `centres` is `[batch, centres, 3]`. A point is in the ball if
    `min_radius <= distance < max_radius`, or if its distance is 0. A short row is padded with its
    first point, and one that has none with 0.
    """
    indices = xyz.new_zeros(*centres.shape[:2], count, dtype=torch.int32)
    ranks, points = torch.arange(1, count + 1, device=xyz.device), xyz.shape[1]
    xyz, centres = widen_both(xyz, centres)
    # The radii are rounded before they are squared, as in mmcv.
    radii = torch.tensor([min_radius, max_radius], dtype=xyz.dtype, device="cpu")
    low, high = map(float, radii.square())
    for part, squares in _square_distances(xyz, centres):
        inside = squares < high
        if low > 0:
            inside &= (squares >= low) | (squares == 0)
        found = nth_true(inside.cumsum(2, dtype=torch.int32), ranks)
        found = torch.where(found < points, found, found[..., :1])
        indices[:, part] = torch.where(found < points, found, 0)
    return indices


@backend.kernel("knn")
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    """Return each centre's `k` nearest points, nearest first, as `[batch, k, centres]`.

    `xyz` is `[batch, points, 3]`, and `centres` is `[batch, centres, 3]`. A NaN distance is
    infinite. With fewer than `k` points, the rest are 0.
    """
    return _nearest(xyz, centres, k).transpose(1, 2).contiguous()


@backend.kernel("three_nn")
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Return each target's three nearest sources, as `compat._ops.points.search` states."""
    return three_nearest(_nearest, target, source)


@backend.kernel("chamfer_distance")
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each point's nearest in the other set, as `compat._ops.points.search` states."""
    return nearest_both_ways(_nearest, xyz1, xyz2)


def _square_distances(xyz: Tensor, centres: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield each run of centres, and its squared distances `[batch, run, points]`.

    They come from differences: a matrix product would lose small distances far from the origin.
    """
    if xyz.numel() == 0:
        return
    xyz, centres = widen_both(xyz, centres)
    columns = xyz.transpose(1, 2).contiguous()
    for part in chunks(centres.shape[1], len(xyz) * xyz.shape[1], xyz.device):
        squares = (columns[:, :1] - centres[:, part, :1]).square_()
        for axis in range(1, xyz.shape[2]):
            squares += (columns[:, axis, None] - centres[:, part, axis, None]).square_()
        yield part, squares


def _nearest(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    indices = xyz.new_zeros(*centres.shape[:2], k, dtype=torch.int32)
    k = min(k, xyz.shape[1])
    for part, squares in _square_distances(xyz, centres):
        indices[:, part, :k] = _smallest(squares.nan_to_num_(torch.finfo(squares.dtype).max), k)
    return indices


def _smallest(values: Tensor, k: int) -> Tensor:
    """Return the first `k` places of a stable sort of finite `values`, which it may overwrite."""
    if k <= _FEW:
        found = [values.argmin(2, keepdim=True)]
        while len(found) < k:
            found.append(values.scatter_(2, found[-1], torch.inf).argmin(2, keepdim=True))
        return torch.cat(found, 2)
    best, places = values.topk(k, largest=False)
    # `topk` takes any of the values that tie for the last place, and we want the first of them.
    tied = best == best[..., -1:]
    ties = (values == best[..., -1:]).cumsum(2, dtype=torch.int32)
    places = torch.where(tied, nth_true(ties, tied.cumsum(2)), places).sort().values
    return places.gather(2, values.gather(2, places).sort(stable=True).indices)


@backend.kernel("stacked_ball_query")
def stacked_ball_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    """Run `ball_query` on samples of different sizes, which lie one after another.

    Args:
        xyz: `[points, 3]`.
        centres: `[centres, 3]`.
        point_counts: How many of the points each sample has, as int32 or int64 `[batch]`.
        centre_counts: The same for the centres. On a GPU, neither has been checked to add up.
        min_radius: As in `ball_query`.
        max_radius: As in `ball_query`.
        count: As in `ball_query`.

    Returns:
        int32 `[centres, count]`, counted from the start of each centre's sample. An empty ball's
        row is -1 and then zeros.
    """
    sizes = point_counts.tolist(), centre_counts.tolist()
    return sample_by_sample(ball_query, xyz, centres, *sizes, min_radius, max_radius, count)


@backend.kernel("stacked_knn")
def stacked_knn(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Return each centre's `k` nearest rows and their squares, as `compat._ops.points.search` says.

    The counts are checked and lie on the host, unless the kernel declares `checks_indices`.
    """
    return nearest_in_stacks(_nearest, xyz, centres, point_counts, centre_counts, k)


@backend.kernel("stacked_radius")
def stacked_radius(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    radius: float,
    count: int,
) -> Tensor:
    """Return the first rows within each centre's radius, as `compat._ops.points.search` says.

    The counts are as in `stacked_knn`.
    """
    ranks = torch.arange(1, count + 1, device=xyz.device)

    def first_inside(clouds: Tensor, own: Tensor, count: int) -> Tensor:
        indices = xyz.new_empty(*own.shape[:2], count, dtype=torch.int32)
        for part, squares in _square_distances(clouds, own):
            inside = squares < radius * radius
            indices[:, part] = nth_true(inside.cumsum(2, dtype=torch.int32), ranks)
        return indices

    return search_in_stacks(first_inside, xyz, centres, point_counts, centre_counts, count)
