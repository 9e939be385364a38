"""Ball query in samples of different sizes, which lie one after another."""

from collections.abc import Callable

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
