"""Takes the padding out of a batch of sequences, and puts it back."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.exporting import is_exporting_to_onnx
from compat._ops._checks.settings import whole_size
from compat._ops._checks.tensors import check_integer, check_same_device, check_shape, check_tensor


def take_rows(x: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of `x` that `indices` names."""
    _check_indices(x, indices, "rows")
    return x.index_select(0, indices)


def put_rows(values: Tensor, indices: Tensor, rows: int) -> Tensor:
    """Return `rows` rows of zeros, with each of `values` at its index."""
    _check_indices(values, indices, values.shape[0])
    return values.new_zeros(rows, *values.shape[1:]).index_put_((indices,), values)


def _check_indices(x: Tensor, indices: Tensor, count: int | str) -> None:
    check_tensor("input", x)
    check_integer("indices", indices)
    check_shape("indices", indices, count)
    check_same_device(input=x, indices=indices)


def without_padding(
    x: Tensor, in_use: Tensor, unused: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Pack the tokens of `x[batch, tokens, ...]` that either mask `[batch, tokens]` marks.

    Returns:
        The tokens, their rows in the flattened batch, the running totals of the lengths, the
        greatest length, and how many tokens of each sequence are in use.
    """
    kept = in_use = _marked("attention_mask", in_use, x)
    if unused is not None:
        kept = in_use | _marked("unused_mask", unused, x)
    return *_packed(x, kept, kept.sum(1)), in_use.sum(1, dtype=torch.int32)


def without_padding_by_lengths(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    """Pack a batch each of whose rows holds several sequences, as `without_padding` does.

    A row of `lengths[batch, tokens]` has its sequences' lengths, and then zeros.
    """
    _check_mask("attention_mask_in_length", lengths, x)
    totals = lengths.sum(1, keepdim=True)
    is_wrong = (lengths < 0) | (lengths != lengths.long()) | (totals > x.shape[1])
    if not is_exporting_to_onnx() and is_wrong.any():
        raise ValueError(
            f"each row of attention_mask_in_length must hold whole lengths that fit in "
            f"{x.shape[1]:,} tokens"
        )
    return _packed(x, torch.arange(x.shape[1], device=x.device) < totals, lengths[lengths > 0])


def _marked(name: str, mask: Tensor, x: Tensor) -> Tensor:
    _check_mask(name, mask, x)
    # A mask that is meant to be added to the scores would keep the padding and nothing else.
    if mask.is_floating_point() and not is_exporting_to_onnx() and (mask < 0).any():
        raise ValueError(f"{name} must be 1 for a token and 0 otherwise, but has negative values")
    return mask.bool()


def _check_mask(name: str, mask: Tensor, x: Tensor) -> None:
    check_tensor("hidden_states", x)
    check_shape(name, mask, "batch", "tokens")
    check_shape(name, mask, *x.shape[:2])
    check_same_device(hidden_states=x, **{name: mask})


def _packed(x: Tensor, kept: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    indices = kept.flatten().nonzero().flatten()
    after_a_zero = pad(lengths, (1, 0))
    starts = after_a_zero.cumsum(0, dtype=torch.int32)
    most = after_a_zero.max()
    longest = whole_size("max_seqlen", most) if is_exporting_to_onnx() else int(most)
    return x.flatten(0, 1).index_select(0, indices), indices, starts, longest
