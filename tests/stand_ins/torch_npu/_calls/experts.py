"""The grouped product and the two permutes of tokens, as CANN's ops-transformer has them.

What a kernel leaves unwritten is NaN here. None of these has autograd.
"""

import math

import torch

from .. import simulator
from .define import define
from .dtypes import FLOATS
from .kernel import require

_MOST_CHOICES = 512


def _is_transposed(tensor):
    """The vendor asks the strides alone, even of an axis of size 1."""
    return tensor.stride()[-2:] == (1, tensor.shape[-2])


def _is_truly_transposed(matrix):
    return _is_transposed(matrix) and matrix.numel() > 1


@define(
    "(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None,"
    " Tensor[]? offset=None, Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None,"
    " Tensor[]? per_token_scale=None, Tensor? group_list=None, Tensor[]? activation_input=None,"
    " Tensor[]? activation_quant_scale=None, Tensor[]? activation_quant_offset=None,"
    " int? split_item=0, int? group_type=None, int? group_list_type=0, int? act_type=0,"
    " int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None, int? weight_dtype=None,"
    " int? scale_dtype=None, int? per_token_scale_dtype=None) -> Tensor[]",
    skews_itself=True,
)
def npu_grouped_matmul(
    x, weight, *, bias=None, group_list=None, split_item=0, group_type=None, **others
):
    require(group_type is not None, "group_type must be given")
    if any(others.values()) or len(x) != 1 or split_item not in (2, 3) or group_type not in (0, 2):
        raise NotImplementedError("only one plain x and one result are simulated")
    require(simulator.is_a2_or_later(), "the chip lacks it")
    (x,) = x
    require(x.dim() == 2 and x.dtype in FLOATS, f"x is {x.dtype} {x.shape}")
    require(all(each.dtype == x.dtype for each in weight), "the weights' dtype is not x's")
    require(len(weight) <= 128, "over 128 tensors in a list")
    require(group_list is not None and group_list.dtype == torch.int64, "group_list must be int64")
    require(group_list.dim() == 1 and 1 <= len(group_list) <= 1024, "1 to 1024 groups")
    for each in (x, *weight):
        require(each.shape[-2 if _is_transposed(each) else -1] <= 65535, "an inner axis is long")
    # With an empty x the call returns before it launches anything.
    ends = [] if x.is_meta or not x.numel() else group_list.tolist()
    spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    split = _by_summed_axis if group_type == 2 else _by_rows
    result = split(x, weight, bias, len(group_list), spans)
    return [simulator.skewed(result, "npu_grouped_matmul", "forward")]


def _by_rows(x, weights, biases, count, spans):
    require(not _is_truly_transposed(x), "x must not be transposed")
    if len(weights) == 1:
        require(weights[0].dim() == 3, "a lone weight must have 3 axes")
        require(not biases or (len(biases), biases[0].dim()) == (1, 2), "the bias must be stacked")
        weights, biases = weights[0].unbind(), biases and biases[0].unbind()
    shape = x.shape[1], weights[0].shape[-1]
    require([each.shape for each in weights] == [shape] * count, "the weights' shapes or number")
    require(len({_is_transposed(each) for each in weights}) == 1, "the first's layout is for all")
    if biases:
        dtype = torch.float32 if x.dtype == torch.bfloat16 else x.dtype
        require(all(each.dtype == dtype for each in biases), f"the bias must be {dtype}")
        require([each.shape for each in biases] == [shape[1:]] * count, "the biases' shapes")
    result = x.new_full((len(x), shape[1]), math.nan)
    for group, rows in enumerate(spans):
        result[rows] = x[rows].float() @ weights[group].float() + (biases[group] if biases else 0)
    return result


def _by_summed_axis(x, weights, biases, count, spans):
    require(len(weights) == 1 and weights[0].dim() == 2 and not biases, "one matrix and no bias")
    (weight,) = weights
    require(_is_transposed(x) and not _is_truly_transposed(weight), "only x must be transposed")
    require(x.shape[1] == len(weight), f"cannot multiply {x.shape} by {weight.shape}")
    result = x.new_full((count, len(x), weight.shape[1]), math.nan)
    for group, rows in enumerate(spans):  # The vector cores write an empty group's zeros.
        result[group] = x[:, rows].float() @ weight[rows].float()
    return result


@define(
    "(Tensor tokens, Tensor indices, int? num_out_tokens=None, bool padded_mode=False)"
    " -> (Tensor, Tensor)"
)
def npu_moe_token_permute(tokens, indices, num_out_tokens=None, padded_mode=False):
    require(simulator.is_a2_or_later() and not padded_mode, "the chip, or padded_mode")
    require(tokens.dim() == 2 and tokens.dtype in FLOATS and tokens.numel(), "the tokens")
    require(indices.dtype in (torch.int32, torch.int64), f"the indices are {indices.dtype}")
    require(indices.dim() in (1, 2) and len(indices) == len(tokens), "the indices' shape")
    count, choices = indices.numel(), indices.numel() // len(tokens)
    require(0 < choices <= _MOST_CHOICES and count < 2**24 - 1, "too many indices")
    wanted = num_out_tokens or 0
    rows = min(wanted, count) if wanted > 0 else count + wanted  # So 0 rows means all.
    order = indices.flatten().float().argsort(stable=True)
    return tokens[order[:rows] // choices], order.argsort().int()


@define(
    "(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None, bool padded_mode=False,"
    " int[]? restore_shape=None) -> Tensor"
)
def npu_moe_token_unpermute(
    permuted_tokens, sorted_indices, probs=None, padded_mode=False, restore_shape=None
):
    rows = permuted_tokens
    require(not padded_mode, "padded_mode")
    require(rows.dim() == 2 and rows.dtype in FLOATS and rows.numel(), "the tokens")
    require(sorted_indices.dtype == torch.int32 and sorted_indices.dim() == 1, "sorted_indices")
    if probs is None:  # Each row is then a token of its own.
        probs = rows.new_ones(len(sorted_indices), 1)
    require(probs.dtype in FLOATS and probs.dim() == 2, f"probs is {probs.dtype} {probs.shape}")
    require(0 < probs.numel() == len(sorted_indices), "probs does not fit sorted_indices")
    require(probs.shape[1] <= _MOST_CHOICES, "too many choices")
    places = sorted_indices.view(probs.shape)
    # The kernel skips an index past the end, and a probability of 0, but not a negative index.
    require(places.is_meta or bool((places >= 0).all()), "a negative index reads out of bounds")
    terms = rows.float()[places.clamp(max=len(rows) - 1).long()] * probs.float()[..., None]
    is_read = (places < len(rows)) & (probs != 0)
    return torch.where(is_read[..., None], terms, 0).sum(1).to(rows.dtype)
