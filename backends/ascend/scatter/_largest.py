"""The largest row of each group, by mx_driving's `scatter_max`.

Its `dynamic_scatter` has a maximum too, but holds all of a group in a core's memory, unchecked.
"""

import torch
from torch import Tensor

from compat._base.padding import pad
from compat.backends._shared.layout import joined, padded_to, pieces, trimmed_to
from compat.backends.ascend._libraries import mx_driving

MOST_ROWS = 2**24  # The winner's number passes through float32.
_MOST_GROUPS = 491_520
_MOST_CHANNELS = 128  # With `MOST_ROWS`, this keeps within the manual's bound on the values.


def first_largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the first largest row of each group in each column, as `[count, columns]`.

    No group may be empty. NaN counts as the largest.
    """
    # The vendor loses a row of -inf, and does not say what NaN does.
    return _first_largest(values.detach().nan_to_num(torch.inf), groups, count)


def first_largest_or_none(ranks: Tensor, groups: Tensor, count: int) -> Tensor:
    """Do the same for `ranks` without NaN. A group with none over -inf gives the number of rows."""
    winners = _first_largest(ranks, groups, count)
    return winners.masked_fill(winners < 0, len(ranks))


def _first_largest(ranks: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the winners, or -1. The vendor takes the last of equals, so the rows are reversed."""
    flipped, groups = padded_to(8, ranks.flip(0)), groups.int().flip(0)
    parts = [_last_largest(part, groups, count) for part in pieces(flipped, _MOST_CHANNELS, 1)]
    return (len(ranks) - 1 - trimmed_to(ranks.shape[1], joined(parts, 1))).long()


def _last_largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the vendor's winners, which are the last of equals, for any number of groups."""
    values = values.contiguous()
    if count <= _MOST_GROUPS:
        return _vendors_winners(values, groups, count)
    parts = []
    for start in range(0, count, _MOST_GROUPS - 1):
        size = min(_MOST_GROUPS - 1, count - start)
        # The rows of other parts share one spare group, since to drop them would wait.
        own = torch.where((groups >= start) & (groups < start + size), groups - start, size)
        parts.append(_vendors_winners(values, own, size))
    return torch.cat(parts)


def _vendors_winners(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the winners of the first `count` groups. The vendor stops at the largest in use."""
    winners: Tensor = mx_driving[""].scatter_max(values, groups, None)[1]
    if len(winners) >= count:
        return winners[:count]
    return pad(winners, (0, 0, 0, count - len(winners)), value=len(values))
