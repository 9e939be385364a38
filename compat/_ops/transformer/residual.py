"""How a block's output joins the residual stream."""

import torch
from torch import Tensor


def add_and_drop(x: Tensor, addend: Tensor, probability: float, training: bool) -> Tensor:
    """Return the dropout of `x + addend`. An empty `addend` stands for a layer without a bias."""
    total = x if addend.shape == (0,) else x + addend
    return torch.nn.functional.dropout(total, probability, training)


def drop_slices(x: Tensor, probability: float) -> Tensor:
    """Zero each slice along axis 0 with this probability, and scale the rest to keep the mean."""
    draws = torch.rand(x.shape[:1] + (1,) * (x.dim() - 1), dtype=torch.float32, device=x.device)
    kept = x * (draws >= probability)
    return kept if probability == 1 else kept / (1 - probability)
