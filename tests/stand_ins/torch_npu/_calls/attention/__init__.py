"""Fused attention and its gradient, as op-plugin wraps CANN's FlashAttentionScore.

The source that this follows is that of the 910B and 910C. Of the 950 it knows only the wrapper.
"""

import torch

from ..._device import random
from ..define import define
from ..kernel import require
from . import kernels
from .tiling import NO_BOUND, Tiling

_INPUTS = "Tensor query, Tensor key, Tensor value"
_TABLES = "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None"
_BAND = f"int pre_tockens={NO_BOUND}, int next_tockens={NO_BOUND}, int inner_precise=0"
_OTHERS = (
    "int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, "
    "int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, "
    'str softmax_layout="", Tensor? sink=None'
)


def _require_none(**arguments):
    for name, value in arguments.items():
        if value is not None:
            raise NotImplementedError(f"the stand-in has no {name}")


@define(
    f"({_INPUTS}, int head_num, str input_layout, {_TABLES}, float scale=1., float keep_prob=1., "
    f"{_BAND}, {_OTHERS}, Tensor? dropout_mask=None, int seed=0, int offset=0) "
    "-> (Tensor, Tensor, Tensor, Tensor, int, int, int)"
)
def npu_fusion_attention(
    query,
    key,
    value,
    head_num,
    input_layout,
    pse=None,
    padding_mask=None,
    atten_mask=None,
    scale=1.0,
    keep_prob=1.0,
    pre_tockens=NO_BOUND,
    next_tockens=NO_BOUND,
    inner_precise=0,
    prefix=None,
    actual_seq_qlen=None,
    actual_seq_kvlen=None,
    sparse_mode=0,
    gen_mask_parallel=True,
    sync=False,
    softmax_layout="",
    sink=None,
    dropout_mask=None,
    seed=0,
    offset=0,
):
    _require_none(prefix=prefix, sink=sink, dropout_mask=dropout_mask)
    lengths = actual_seq_qlen, actual_seq_kvlen
    band = sparse_mode, pre_tockens, next_tockens
    tiling = Tiling(query, key, value, head_num, input_layout, *lengths, softmax_layout)
    tiling.take_options(pse, atten_mask, *band, scale, keep_prob)
    tiling.check_forward()
    out = query.new_zeros(*query.shape[:-1], value.shape[-1])
    largest, total = query.new_zeros(2, *tiling.statistics_shape, dtype=torch.float32)
    if keep_prob < 1:  # The manual says that a given seed is used, but the wrapper overwrites it.
        seed, offset = random.next_philox_inputs(10)
    if not query.is_meta:
        with tiling.workspace():
            zeroes_rows = inner_precise == 2 or tiling.foresees_hidden_rows()
            kernels.forward(tiling, (seed, offset), zeroes_rows, out, largest, total)
    return out, largest, total, query.new_empty(0), seed, offset, tiling.scores


@define(
    f"({_INPUTS}, Tensor dy, int head_num, str input_layout, *, {_TABLES}, "
    "Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None, "
    f"Tensor? attention_in=None, float scale_value=1., float keep_prob=1., {_BAND}, "
    f"int seed=0, int offset=0, int numels=0, {_OTHERS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
def npu_fusion_attention_grad(
    query,
    key,
    value,
    dy,
    head_num,
    input_layout,
    *,
    pse=None,
    padding_mask=None,
    atten_mask=None,
    softmax_max=None,
    softmax_sum=None,
    softmax_in=None,
    attention_in=None,
    scale_value=1.0,
    keep_prob=1.0,
    pre_tockens=NO_BOUND,
    next_tockens=NO_BOUND,
    inner_precise=0,
    seed=0,
    offset=0,
    numels=0,
    prefix=None,
    actual_seq_qlen=None,
    actual_seq_kvlen=None,
    sparse_mode=0,
    gen_mask_parallel=True,
    sync=False,
    softmax_layout="",
    sink=None,
):
    _require_none(prefix=prefix, sink=sink)
    lengths = actual_seq_qlen, actual_seq_kvlen
    band = sparse_mode, pre_tockens, next_tockens
    tiling = Tiling(query, key, value, head_num, input_layout, *lengths, softmax_layout)
    tiling.take_options(pse, atten_mask, *band, scale_value, keep_prob)
    tiling.check_backward(numels)
    for result in (dy, attention_in):
        fits = result.shape == (*query.shape[:-1], value.shape[-1]) and result.dtype == query.dtype
        require(fits, f"a result or its gradient of {result.shape} in {result.dtype}")
    for each in (softmax_max, softmax_sum):
        fits = each.shape == tiling.statistics_shape and each.dtype == torch.float32
        require(fits, f"a maximum or a sum of {each.shape} in {each.dtype}")
    grads = [each.new_zeros(each.shape, dtype=torch.float32) for each in (query, key, value)]
    if not query.is_meta:
        with tiling.workspace(dy, attention_in, softmax_max, softmax_sum, sums=grads):
            statistics = softmax_max.contiguous(), softmax_sum.contiguous()
            kernels.backward(tiling, (seed, offset), dy, attention_in, *statistics, *grads)
    unwritten = None if pse is None else pse.new_full(pse.shape, torch.nan)
    no_sink = query.new_empty(0, dtype=torch.float32)
    return *(grad.to(query.dtype) for grad in grads), unwritten, no_sink
