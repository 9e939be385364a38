"""Numbers the members of runs of equal keys."""

import torch
from torch import Tensor


def ranks_in_runs(keys: Tensor) -> Tensor:
    """Return how many equal keys come before each of the sorted `keys`, as int64."""
    return torch.arange(len(keys), device=keys.device) - torch.searchsorted(keys, keys)
