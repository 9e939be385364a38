"""Furthest-point sampling, a step at a time for all clouds at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.points.pairs import take_rows
from compat.backends._shared.points.stacked import furthest_in_stacks
from compat.backends.reference import backend


@backend.kernel("furthest_point_sample")
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    """Choose `count` points of each cloud `[batch, points, 3]`, as int32 `[batch, count]`.

    Point 0 is first. Each next one lies furthest from the nearest of those chosen, and of equals
    the lower index wins. No later choice is a point that is not finite, while there is another.
    """
    columns = widen(xyz).transpose(1, 2).contiguous()

    def distances_from(last: Tensor) -> Tensor:
        return (
            (columns - columns.gather(2, last[:, None].expand(-1, xyz.shape[2], 1)))
            .square_()
            .sum(1)
        )

    return _furthest(distances_from, columns.isfinite().all(1), count, columns.dtype)


@backend.kernel("furthest_point_sample_with_dist")
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    """Choose as `furthest_point_sample` does, by distances `[batch, points, points]`.

    Row i of `table` has the distances from point i. A point counts as finite if its distance from
    itself is.
    """
    usable = table.diagonal(dim1=1, dim2=2).isfinite()
    return _furthest(lambda last: take_rows(table, last)[:, 0], usable, count, table.dtype)


@backend.kernel("stacked_furthest_point_sample")
def stacked_furthest_point_sample(xyz: Tensor, point_counts: Tensor, pick_counts: Tensor) -> Tensor:
    """Run `furthest_point_sample` on samples of different sizes, which lie one after another.

    `xyz` is `[points, axes]`. The counts, `[batch]`, are checked and lie on the host. They say how
    many points each sample has, and how many to choose. The result is int32 rows of `xyz`.
    """
    return furthest_in_stacks(furthest_point_sample, xyz, point_counts, pick_counts)


def _furthest(
    distances_from: Callable[[Tensor], Tensor], usable: Tensor, count: int, dtype: torch.dtype
) -> Tensor:
    """Make the choices. The last one stays a tensor, so the loop never waits for the device."""
    chosen = usable.new_zeros(len(usable), count, dtype=torch.int64)
    gaps = torch.where(usable, torch.inf, -torch.inf).to(dtype)
    steps = count if len(usable) else 0  # An empty batch may have no point to choose.
    for step in range(1, steps):
        distances = distances_from(chosen[:, step - 1 : step])
        gaps = torch.where(distances < gaps, distances, gaps)  # `minimum` would spread a NaN.
        chosen[:, step] = gaps.argmax(1)
    return chosen.int()
