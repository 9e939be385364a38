"""Functions that sort tokens by expert before a `GroupedLinear`, and bring them back after it."""

import warnings

import torch
from torch import Tensor

from compat._ops.experts.sorting import sort_and_pad_tokens, sort_chunks, sort_tokens, unsort_tokens

__all__ = [
    "moe_permute",
    "moe_permute_and_pad_with_probs",
    "moe_permute_with_probs",
    "moe_sort_chunks_by_index",
    "moe_sort_chunks_by_index_with_probs",
    "moe_unpermute",
]


def moe_permute(
    inp: Tensor,
    routing_map: Tensor,
    num_out_tokens: int,
    max_token_num: int = -1,
    map_type: str = "mask",
) -> tuple[Tensor, Tensor]:
    """Copy each token once for each of its experts, and sort the copies by expert.

    Args:
        inp: The tokens, `[tokens, hidden]`. Each expert's copies keep their order.
        routing_map: A mask `[tokens, experts]`, which is nonzero where a token goes to an expert,
            or the experts' indices, `[tokens, topk]`.
        num_out_tokens: The number of rows to return. Copies past them are dropped, and rows past
            the copies are 0. With indices, 0 means `tokens * topk`.
        max_token_num: It is ignored.
        map_type: `"mask"` or `"index"`, which says what `routing_map` is.

    Returns:
        The rows, `[num_out_tokens, hidden]`, and the `row_id_map` for `moe_unpermute`. That is
            int32, has the shape of `routing_map`, and holds the row of each copy.
    """
    rows, _, places = sort_tokens(inp, None, routing_map, num_out_tokens, map_type)
    return rows, places


def moe_permute_with_probs(
    inp: Tensor, probs: Tensor, routing_map: Tensor, num_out_tokens: int
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Do as `moe_permute` does with a mask, and sort the probabilities too.

    Args:
        inp: The tokens, `[tokens, hidden]`.
        probs: Each token's probability for each expert, `[tokens, experts]`.
        routing_map: The mask, `[tokens, experts]`.
        num_out_tokens: The number of rows to return.

    Returns:
        The rows, `[num_out_tokens, hidden]`, their probabilities, `[num_out_tokens]`, and the
            `row_id_map`.
    """
    rows, sorted_probs, places = sort_tokens(inp, probs, routing_map, num_out_tokens, "mask")
    return rows, sorted_probs, places


def moe_permute_and_pad_with_probs(
    inp: Tensor, probs: Tensor, routing_map: Tensor, tokens_per_expert: Tensor, align_size: int
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor]:
    """Do as `moe_permute_with_probs` does, and pad each expert's rows with zeros.

    Args:
        inp: The tokens, `[tokens, hidden]`.
        probs: Each token's probability for each expert, `[tokens, experts]`.
        routing_map: The mask, `[tokens, experts]`.
        tokens_per_expert: The sums of the mask's columns, `[experts]`.
        align_size: The multiple to which each expert's rows are padded.

    Returns:
        The rows, `[padded rows, hidden]`; their probabilities, `[padded rows]`; the `row_id_map`;
            the `pad_offsets` for `moe_unpermute`, `[experts]`, or `None` if nothing was padded; and
            each expert's number of padded rows, `[experts]`.
    """
    return sort_and_pad_tokens(inp, probs, routing_map, tokens_per_expert, align_size)


def moe_unpermute(
    inp: Tensor,
    row_id_map: Tensor,
    merging_probs: Tensor | None = None,
    restore_shape: torch.Size | None = None,
    map_type: str = "mask",
    probs: Tensor | None = None,
    pad_offsets: Tensor | None = None,
) -> Tensor:
    """Sum each token's rows, in float32. A token without any gives 0.

    Args:
        inp: The experts' results, `[rows, hidden]`.
        row_id_map: What `moe_permute` or its kin returned.
        merging_probs: A factor for each row, in the shape of the routing map.
        restore_shape: `[tokens, hidden]`, which is only checked.
        map_type: `"mask"` or `"index"`, as for `moe_permute`.
        probs: The deprecated name of `merging_probs`.
        pad_offsets: What `moe_permute_and_pad_with_probs` returned, `[experts]`.

    Returns:
        The tokens, `[tokens, hidden]`, in the dtype of `inp`.
    """
    if probs is not None:
        if merging_probs is not None:
            raise ValueError("give merging_probs or its old name, probs, but not both")
        warnings.warn("probs is deprecated, and is now called merging_probs", stacklevel=2)
        merging_probs = probs
    return unsort_tokens(inp, row_id_map, merging_probs, restore_shape, map_type, pad_offsets)


def moe_sort_chunks_by_index(inp: Tensor, split_sizes: Tensor, sorted_index: Tensor) -> Tensor:
    """Cut the rows into chunks, and return the chunks in another order, as `[rows, hidden]`.

    Args:
        inp: The rows, `[rows, hidden]`.
        split_sizes: Each chunk's number of rows, `[chunks]`.
        sorted_index: The chunk that comes first, the one that comes second, and so on, `[chunks]`.
    """
    return sort_chunks(inp, None, split_sizes, sorted_index)[0]


def moe_sort_chunks_by_index_with_probs(
    inp: Tensor, probs: Tensor, split_sizes: Tensor, sorted_index: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Do as `moe_sort_chunks_by_index` does, to the rows and to their probabilities.

    Args:
        inp: The rows, `[rows, hidden]`.
        probs: Their probabilities, `[rows]`.
        split_sizes: Each chunk's number of rows, `[chunks]`.
        sorted_index: The chunks in their new order, `[chunks]`.

    Returns:
        The rows and the probabilities, in their new order.
    """
    return sort_chunks(inp, probs, split_sizes, sorted_index)
