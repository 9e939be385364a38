"""The largest row of each group, by mx_driving's `scatter_max`.

Its `dynamic_scatter` has a maximum too, but holds all of a group in a core's memory, unchecked.
"""

import torch
from torch import Tensor

from compat.backends._shared.layout import joined, padded_to, pieces, trimmed_to
from compat.backends.ascend._libraries import mx_driving

MOST_ROWS = 2**24  # The winner's number passes through float32.
_MOST_GROUPS = 491_520
_MOST_CHANNELS = 128  # With `MOST_ROWS`, this keeps within the manual's bound on the values.


def first_largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the first largest row of each group in each column, as `[count, columns]`.

    No group may be empty. NaN counts as the largest.
    """
    # The vendor takes the last of equals, loses a row of -inf, and does not say what NaN does.
    ranks = padded_to(8, values.detach().nan_to_num(torch.inf).flip(0))
    groups = groups.int().flip(0)
    parts = [_last_largest(part, groups, count) for part in pieces(ranks, _MOST_CHANNELS, 1)]
    return (len(values) - 1 - trimmed_to(values.shape[1], joined(parts, 1))).long()


def _last_largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the vendor's winners, which are the last of equals, for any number of groups."""
    values, call = values.contiguous(), mx_driving[""].scatter_max
    if count <= _MOST_GROUPS:
        winners: Tensor = call(values, groups, None)[1]
        return winners
    parts = []
    for start in range(0, count, _MOST_GROUPS - 1):
        size = min(_MOST_GROUPS - 1, count - start)
        # The rows of other parts share one spare group, since to drop them would wait.
        own = torch.where((groups >= start) & (groups < start + size), groups - start, size)
        parts.append(call(values, own, None)[1][:size])
    return torch.cat(parts)
