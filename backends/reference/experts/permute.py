"""Sorts tokens by expert and back, with gathers and one sum. Nothing here waits for the device."""

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32, widen
from compat.backends.reference import backend


@backend.kernel("moe_permute")
def permute(x: Tensor, places: Tensor, rows: int) -> Tensor:
    """Return `[rows, channels]`, with a copy of each token in each of its places.

    Args:
        x: The tokens, `[tokens, channels]`.
        places: int32 `[tokens, choices]`. An entry of `rows` or more goes nowhere. The others are
            0, 1, 2 and so on, each once and in any order.
        rows: The number of rows. Those after the last place are 0.
    """
    sources = _choice_of_each_row(places, rows) // places.shape[1]
    return _with_a_zero_row(x).index_select(0, sources)


@backend.kernel("moe_unpermute")
def unpermute(y: Tensor, places: Tensor, weights: AtLeastFloat32 | None) -> Tensor:
    """Return the sum of each token's rows of `y`, as `[tokens, channels]`.

    Args:
        y: The rows, `[rows, channels]`.
        places: As for `moe_permute`.
        weights: A factor for each choice, `[tokens, choices]`, or `None`.
    """
    (tokens, choices), rows = places.shape, len(y)
    if choices == 1 and weights is None:
        return _with_a_zero_row(y).index_select(0, places[:, 0].clamp(max=rows))
    sources, terms = _choice_of_each_row(places, rows), widen(y)
    if weights is not None:
        terms = terms * _with_a_zero_row(weights.reshape(-1, 1)).index_select(0, sources)
    sums = terms.new_zeros(tokens + 1, y.shape[1]).index_add_(0, sources // choices, terms)
    return sums[:tokens].to(y.dtype)


def _choice_of_each_row(places: Tensor, rows: int) -> Tensor:
    """Return the flat index in `places` that names each row, or `places.numel()` if none does."""
    count = places.numel()
    choices = torch.arange(count, dtype=torch.int32, device=places.device)
    targets = places.flatten().clamp(max=rows).long()
    return places.new_full((rows + 1,), count).scatter_(0, targets, choices)[:rows].long()


def _with_a_zero_row(matrix: Tensor) -> Tensor:
    return torch.cat([matrix, matrix.new_zeros(1, matrix.shape[1])])
