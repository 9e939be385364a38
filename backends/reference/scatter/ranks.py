"""Numbers the members of groups, by a stable sort."""

import torch
from torch import Tensor

from compat.backends._shared.scatter.ranks import ranks_in_runs
from compat.backends.reference import backend


@backend.kernel("ranks_in_groups")
def ranks_in_groups(groups: Tensor) -> Tensor:
    """Return for each of the integers `[members]` how many before it equal it, as int64."""
    keys, order = groups.contiguous().sort(stable=True)
    return torch.empty_like(order).index_copy_(0, order, ranks_in_runs(keys))
