"""Takes the padding out of a batch, for the `varlen` functions, and puts it back."""

import sys
from typing import Any

from torch import Tensor

from compat._ops.attention import padding
from compat.flash_attn._which_release import is_written_for_release_1

__all__ = [
    "index_first_axis",
    "index_first_axis_residual",
    "index_put_first_axis",
    "pad_input",
    "unpad_input",
    "unpad_input_for_concatenated_sequences",
]


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of `input[rows, ...]` that `indices` names."""
    return padding.take_rows(input, indices)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows of `input[rows, ...]` that `indices` names, and `input` itself."""
    return padding.take_rows(input, indices), input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """Return `first_axis_dim` rows of zeros, with each row of `values` at its index."""
    return padding.put_rows(values, indices, first_axis_dim)


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Any, ...]:
    """Put a padded batch's sequences end to end.

    Args:
        hidden_states: `[batch, tokens, ...]`.
        attention_mask: `[batch, tokens]`, which is 0 for padding.
        unused_mask: `[batch, tokens]`, which marks padding that is kept all the same.

    Returns:
        The tokens as `[total, ...]`, their `indices` in the flattened batch, `cu_seqlens`,
        `max_seqlen`, and how many tokens of each sequence `attention_mask` marks. A module that has
        imported a `flash_attn_unpadded_*` function gets only the first four, as from release 1.
    """
    results = padding.without_padding(hidden_states, attention_mask, unused_mask)
    return results[:4] if is_written_for_release_1(sys._getframe(1).f_globals) else results


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Put end to end the sequences of a padded batch that has several in each row.

    Args:
        hidden_states: `[batch, tokens, ...]`.
        attention_mask_in_length: `[batch, tokens]`: the lengths of a row's sequences, then zeros.

    Returns:
        The first four results of `unpad_input`.
    """
    return padding.without_padding_by_lengths(hidden_states, attention_mask_in_length)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undo `unpad_input`, and return `[batch, seqlen, ...]` with zeros for padding."""
    rows = padding.put_rows(hidden_states, indices, batch * seqlen)
    return rows.view(batch, seqlen, *rows.shape[1:])
