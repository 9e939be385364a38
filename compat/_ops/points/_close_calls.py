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
