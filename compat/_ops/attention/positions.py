"""Rotary embedding from tables that have a row for each position and a column for each pair."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.exporting import unflattened
from compat._base.torch_private import is_transformed
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device
from compat._ops.attention.lengths import lengths_between, table_of, token_places, values_of
from compat._ops.transformer.rotary import pair_up, rotary


def rotate_by_pairs(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotate `x[..., tokens, heads, depth]` by tables `[..., tokens, pairs]`."""
    for name, table in (("cos", cos), ("sin", sin)):
        check_floating(name, table)
    wide_cos, wide_sin = (pair_up(table, interleaved).unsqueeze(-2) for table in (cos, sin))
    return rotary(x, wide_cos, wide_sin, interleaved)


def rotate_from(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
    offsets: int | Tensor,
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """Rotate each sequence of `x`, whose first token has the position that `offsets` gives.

    Args:
        x: `[batch, tokens, heads, depth]`, or `[tokens, heads, depth]` with `cu_seqlens`.
        cos: `[positions, pairs]`.
        sin: A table of the same shape.
        interleaved: Whether a pair's channels are neighbours.
        offsets: One position for all sequences, or a tensor with one for each.
        cu_seqlens: The running totals of packed sequences' lengths.
    """
    check_floats("x", x, *(["batch"] if cu_seqlens is None else []), "tokens", "heads", "depth")
    if cu_seqlens is None and not isinstance(offsets, Tensor):
        first = whole_number("seqlen_offsets", offsets, least=0)
        end = first + x.shape[1]
        _check_tables(x, cos, sin, first, end)
        return rotate_by_pairs(x, cos[first:end], sin[first:end], interleaved)
    if cu_seqlens is None:
        lengths = [x.shape[1]] * len(x)
    else:
        starts = values_of("cu_seqlens", cu_seqlens, "sequences + 1", x)
        lengths = lengths_between("cu_seqlens", starts, len(x))
    if isinstance(offsets, Tensor):
        firsts = values_of("seqlen_offsets", offsets, len(lengths), x)
    else:
        firsts = (whole_number("seqlen_offsets", offsets, least=0),) * len(lengths)
    return rotate_sequences(x, cos, sin, interleaved, firsts, lengths)


def rotate_sequences(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
    firsts: Sequence[int],
    lengths: Sequence[int],
    advancing: bool = True,
) -> Tensor:
    """Rotate sequences of these lengths, batched or packed, each from its first position.

    Unless `advancing`, all of a sequence's tokens have that position.
    """
    pairs = zip(firsts, lengths, strict=True)
    ends = [first + (length if advancing else 1) for first, length in pairs if length]
    _check_tables(x, cos, sin, min(firsts, default=0), max(ends, default=0))
    sequences, places = token_places(firsts, lengths, x.device)
    if not advancing:
        places = table_of(firsts, x.device)[sequences]
    places = places.view(x.shape[:-2])
    return rotate_by_pairs(x, cos[places], sin[places], interleaved)


def _check_tables(x: Tensor, cos: Tensor, sin: Tensor, first: int, end: int) -> None:
    check_floats("cos", cos, "positions", "pairs")
    check_floats("sin", sin, *cos.shape)
    check_same_device(x=x, cos=cos, sin=sin)
    if first < 0 or end > cos.shape[0]:
        raise ValueError(
            f"the tokens have positions {first:,} to {end - 1:,}, "
            f"but cos and sin have {len(cos):,} rows"
        )


def quarter_turn(x: Tensor, interleaved: bool) -> Tensor:
    """Turn each pair (a, b) of the last axis into (-b, a)."""
    axis = -1 if interleaved else -2
    pairs = x.shape[-1] // 2
    a, b = unflattened(x, -1, (pairs, 2) if interleaved else (2, pairs)).unbind(axis)
    return torch.stack([-b, a], axis).flatten(-2)


def decay_rates(width: int) -> Tensor:
    """Return XPos's factor for each pair of channels, as float32 `[width / 2]` on the CPU."""
    return (torch.arange(0, width, 2, dtype=torch.float32, device="cpu") / width + 0.4) / 1.4


def decays(rates: Tensor, length: int, scale_base: float) -> Tensor:
    """Return XPos's float32 factors `[length, pairs]` for queries, which are 1 at the middle."""
    from_middle = torch.arange(length, dtype=torch.float32, device=rates.device) - length // 2
    return rates.float() ** (from_middle / scale_base)[:, None]


def in_place_of(x: Tensor, result: Tensor) -> Tensor:
    """Write `result` over `x` and return it with its gradient."""
    if not (x.requires_grad and torch.is_grad_enabled()):
        return x.copy_(result)
    # As in flash_attn, autograd does not see the write, since it would refuse one to many views.
    if not (torch.compiler.is_compiling() or is_transformed()):
        x.data.copy_(result.detach())
    return result
