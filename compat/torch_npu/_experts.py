"""torch_npu's functions for a mixture of experts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops.experts.fusion_calls import (
    group_sizes,
    permute_tokens,
    products_by_rows,
    products_by_terms,
    unpermute_tokens,
)

_Tensors = Sequence[Tensor] | None
_BY_TERMS = 2


def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: _Tensors = None,
    scale: _Tensors = None,
    offset: _Tensors = None,
    antiquant_scale: _Tensors = None,
    antiquant_offset: _Tensors = None,
    per_token_scale: _Tensors = None,
    group_list: Tensor | Sequence[int] | None = None,
    activation_input: _Tensors = None,
    activation_quant_scale: _Tensors = None,
    activation_quant_offset: _Tensors = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: torch.dtype | None = None,
    x_dtype: int | None = None,
    weight_dtype: int | None = None,
    scale_dtype: int | None = None,
    per_token_scale_dtype: int | None = None,
) -> list[Tensor]:
    """Return the product of each group of the rows of `x` with its own matrix, plus its bias.

    `x` has one tensor `[rows, in]`, which `group_list` cuts, or else one for each group. `weight`
    has one tensor `[groups, in, out]` or a matrix for each group, and `bias` is alike. `group_list`
    holds running totals, or sizes if `group_list_type` is 1. With a `split_item` of 2 or 3 the
    products are joined in one tensor.

    With a `group_type` of 2, the groups cut the axis that one `x` and one `weight` share, as a
    weight's gradient needs. The result is then `[groups, rows, out]`, and has no gradient.

    The arguments for quantised values and for activations raise `NotImplementedError`.
    """
    scales = scale, offset, antiquant_scale, antiquant_offset, per_token_scale
    activations = activation_input, activation_quant_scale, activation_quant_offset, act_type
    dtypes = x_dtype, weight_dtype, scale_dtype, per_token_scale_dtype
    if not x or not weight:
        raise ValueError("x and weight must each hold a tensor")
    if any((*scales, *activations, *dtypes)) or output_dtype not in (None, x[0].dtype):
        raise NotImplementedError("compat's npu_grouped_matmul has no quantisation or activation")
    check_choice("split_item", split_item, (None, 0, 1, 2, 3))
    check_choice("group_type", group_type, (None, -1, 0, _BY_TERMS))
    check_choice("group_list_type", group_list_type, (None, 0, 1))
    if group_list is None or len(x) > 1:
        if group_type == _BY_TERMS or len(weight) != len(x) or len(bias or x) != len(x):
            raise ValueError("without one x and a group_list, each x needs its own weight and bias")
        biases = [[each] for each in bias] if bias else [[]] * len(x)
        products = [
            products_by_rows(rows.flatten(0, -2), [matrix], its_bias, [rows.shape[:-1].numel()])
            for rows, matrix, its_bias in zip(x, weight, biases, strict=True)
        ]
        if split_item in (2, 3):
            return [torch.cat(products)]
        return [y.unflatten(0, rows.shape[:-1]) for y, rows in zip(products, x, strict=True)]
    sizes = group_sizes(group_list, are_sizes=group_list_type == 1)
    if group_type == _BY_TERMS:
        if bias or len(weight) != 1:
            raise ValueError("a group_type of 2 takes one weight and no bias")
        stack = products_by_terms(x[0], weight[0], sizes)
        return [stack] if split_item in (2, 3) else list(stack)
    joined = products_by_rows(x[0], weight, bias or (), sizes)
    return [joined] if split_item in (2, 3) else list(joined[: sum(sizes)].split(sizes))


def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """Return a copy of each token for each of its experts, sorted by expert, and the copies' rows.

    Args:
        tokens: The tokens, `[tokens, hidden]`.
        indices: Their experts, `[tokens, choices]` or `[tokens]`.
        num_out_tokens: Unless it is `None` or 0, the copies are cut as by `[:num_out_tokens]`.
        padded_mode: It must be false, as in the original.

    Returns:
        The copies, `[rows, hidden]`, and each choice's row before the cut, as int32
        `[tokens * choices]`.
    """
    check_choice("padded_mode", padded_mode, [False])
    return permute_tokens(tokens, indices, num_out_tokens)


def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    """Return the sum of each token's rows, times their `probs`, as `[tokens, hidden]`.

    Args:
        permuted_tokens: The rows, `[rows, hidden]`. One that was cut off adds 0.
        sorted_indices: The second result of `npu_moe_token_permute`.
        probs: The weights, `[tokens, choices]`. Without them, every choice is a token of its own.
        padded_mode: It must be false, as in the original.
        restore_shape: It is ignored, as in the original.
    """
    check_choice("padded_mode", padded_mode, [False])
    return unpermute_tokens(permuted_tokens, sorted_indices, probs)
