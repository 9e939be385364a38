"""torch_npu's attention, and its rotary embedding."""

from collections.abc import Sequence

from torch import Tensor

from compat import rotary
from compat._ops.attention.fusion_call import (
    FusionCall,
    fusion_attention,
    fusion_attention_gradients,
)
from compat._ops.attention.sparse_modes import Sparsity
from compat._ops.transformer.fusion_calls import rotated_by_a_matrix


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """Return `softmax(scale * (query · key + pse)) @ value`, and what its gradient needs.

    Args:
        query: The queries, in `input_layout`.
        key: The keys, in the same layout. Their heads divide the queries'.
        value: The values, in the keys' shape but for their depth.
        head_num: The queries' number of heads.
        input_layout: `"BSH"`, `"SBH"`, `"BSND"`, `"BNSD"` or `"TND"`. The letters are the batch,
            the tokens, the heads, their depth, all heads' channels, and the packed tokens.
        pse: A bias, `[batch or 1, heads, queries or 1, keys]`. For causal sequences that are packed
            or have over 1,024 tokens, it may be ALiBi's last 1,024 rows.
        padding_mask: It is ignored, as in the original.
        atten_mask: True where a key is hidden, as `[queries, keys]` or with a batch and heads
            before them. **Without it, every key is seen whatever `sparse_mode` is.**
        scale: The scores' factor. **It is 1 by default**, whatever the depth is.
        keep_prob: The chance that dropout keeps a weight.
        pre_tockens: How many keys a band has before a query's own place.
        next_tockens: How many it has after.
        inner_precise: With 2, a query whose keys `atten_mask` all hides gives zeros. Otherwise it
            gives the mean of the values.
        prefix: In mode 6, how many of each sequence's first keys every query sees.
        actual_seq_qlen: In the layout TND, each sequence's end among the queries. Zeros at the end
            of both lists leave sequences out.
        actual_seq_kvlen: The same among the keys.
        sparse_mode: Modes 0, 1 and 5 read the mask. The others take only its shape, which is
            `[2048, 2048]`, or `[3072, 2048]` in mode 6. Mode 2 is causal from the top left, 3 from
            the bottom right, 4 is a band from there, and 6 is 3 with a prefix. Mode 7 is 3 with a
            band for the last packed sequence, and 8 is 2 with a band for the first.
        gen_mask_parallel: It is ignored.
        sync: It is ignored.
        softmax_layout: `"TND"` gives packed statistics in the order that their shape says. By
            default each sequence has its heads outermost.
        sink: Each head's score for one more key, whose value is zero, `[heads]`.
        dropout_mask: It must be `None`.
        seed: It is ignored. Dropout draws from torch's generator.
        offset: It is ignored.

    Returns:
        The result in `input_layout`, `softmax_max`, `softmax_sum`, an empty tensor, a seed and an
        offset of 0, and the number of scores. The two statistics are `[batch, heads, queries, 8]`,
        or `[tokens, heads, 8]` if packed. The first holds the log-sum-exp, and the second 1.
    """
    if dropout_mask is not None:
        raise NotImplementedError("compat's npu_fusion_attention takes no dropout_mask")
    sparsity = Sparsity(atten_mask, sparse_mode, pre_tockens, next_tockens, prefix, inner_precise)
    settings = head_num, input_layout, scale, keep_prob, sparsity
    packing = actual_seq_qlen, actual_seq_kvlen, softmax_layout
    call = FusionCall(query, key, value, pse, sink, *settings, *packing)
    out, softmax_max, softmax_sum, scores = fusion_attention(call)
    return out, softmax_max, softmax_sum, out.new_empty(0), 0, 0, scores


def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Return the gradients of `query`, `key`, `value`, `pse` and `sink`, given that of the result.

    It takes the arguments of `npu_fusion_attention`, with `scale_value` for its scale and with a
    `keep_prob` of 1. `attention_in`, `softmax_max` and `softmax_sum` are that function's first
    three results, and may be merged over more keys, as in ring attention. The gradient of an absent
    tensor is empty.
    """
    if attention_in is None or softmax_max is None or softmax_sum is None:
        raise ValueError("the gradients need attention_in, softmax_max and softmax_sum")
    sparsity = Sparsity(atten_mask, sparse_mode, pre_tockens, next_tockens, prefix, inner_precise)
    settings = head_num, input_layout, scale_value, keep_prob, sparsity
    packing = actual_seq_qlen, actual_seq_kvlen, softmax_layout
    call = FusionCall(query, key, value, pse, sink, *settings, *packing)
    return tuple(fusion_attention_gradients(call, dy, attention_in, softmax_max, softmax_sum))


def npu_rotary_mul(
    input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """Return `input * r1 + turned * r2`, where `turned` has each pair (a, b) of `input` as (-b, a).

    Args:
        input: The queries or keys, with up to four axes.
        r1: The cosines, which have as many channels and broadcast to the shape of `input`.
        r2: The sines, in the shape of `r1`.
        rotary_mode: `"half"` pairs the two halves' channels, and `"interleave"` pairs neighbours.
        rotate: A matrix `[channels, channels]`. With it, `turned` is `input @ rotate`.
    """
    if rotate is not None:
        return rotated_by_a_matrix(input, r1, r2, rotate)
    return rotary.npu_rotary_mul(input, r1, r2, rotary_mode)
