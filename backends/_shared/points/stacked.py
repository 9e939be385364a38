"""Searches in samples of different sizes, which lie one after another."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

BAD_COUNTS = (
    "ball_query: xyz_batch_cnt and center_xyz_batch_cnt must hold counts that add up to "
    "the numbers of points and centres"
)


def sample_by_sample(
    ball_query: Callable[..., Tensor],
    xyz: Tensor,
    centres: Tensor,
    sizes: list[int],
    centre_sizes: list[int],
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    """Run the batched `ball_query` on each sample, with the result of `stacked_ball_query`."""
    found = []
    for cloud, own in zip(xyz.split(sizes or [0]), centres.split(centre_sizes or [0]), strict=True):
        # No ball holds this point 0, which tells an empty ball from one with the true first.
        shifted = pad(cloud, (0, 0, 1, 0), value=torch.inf)
        found.append(ball_query(shifted[None], own[None], min_radius, max_radius, count)[0])
    indices = torch.cat(found) - 1
    indices[:, 1:].clamp_(min=0)
    return indices


def spans(point_counts: Tensor, centre_counts: Tensor) -> Iterator[tuple[slice, slice]]:
    """Yield the rows of the points, and of the centres, of each sample that has both."""
    point, centre = 0, 0
    for points, centres in zip(point_counts.tolist(), centre_counts.tolist(), strict=True):
        if points and centres:
            yield slice(point, point + points), slice(centre, centre + centres)
        point, centre = point + points, centre + centres


def squares_to(rows: Tensor, xyz: Tensor, centres: Tensor) -> Tensor:
    """Return the squared distances from `centres` to `rows` of `xyz`, `[centres, k]`.

    Row -1 is infinitely far, and so is a point whose distance is NaN.
    """
    columns = pad(xyz.T, (1, 0), value=torch.inf)
    places = rows.flatten() + 1
    squares = centres.new_zeros(rows.shape)
    for column, own in zip(columns, centres.T, strict=True):
        squares += (column.index_select(0, places).view(rows.shape) - own[:, None]).square_()
    return squares.nan_to_num_(torch.inf, torch.inf)
