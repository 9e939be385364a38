"""Tells the self-check where one rounding changes all the later choices of a sampling."""

import torch
from torch import Tensor

from compat._ops._choices import first_difference

_DISTANCE_MARGIN = 1e-5


def is_close_furthest_call(actual: Tensor, expected: Tensor, xyz: Tensor, count: int) -> bool:
    """Tell whether, in each cloud, the first two choices that differ are about equally far."""
    for ours, theirs, cloud in zip(expected, actual, xyz.double(), strict=True):
        place = first_difference(theirs, ours)
        if place == count:
            continue
        if place == 0 or not 0 <= theirs[place] < len(cloud):
            return False
        rivals = cloud[torch.stack([ours[place], theirs[place]])]
        best, other = (rivals[:, None] - cloud[ours[:place]]).square().sum(2).amin(1)
        if other < best * (1 - _DISTANCE_MARGIN):
            return False
    return True


def is_close_stacked_furthest_call(
    actual: Tensor, expected: Tensor, xyz: Tensor, point_counts: Tensor, pick_counts: Tensor
) -> bool:
    """Tell whether `is_close_furthest_call` holds for each of the stacked samples."""
    picks, start = pick_counts.tolist(), 0
    clouds = xyz.split(point_counts.tolist())
    for theirs, ours, cloud in zip(actual.split(picks), expected.split(picks), clouds, strict=True):
        choices = theirs[None] - start, ours[None] - start
        if not is_close_furthest_call(*choices, cloud[None], len(ours)):
            return False
        start += len(cloud)
    return True
