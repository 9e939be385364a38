"""Memory-efficient attention. Its masks are in `attn_bias`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.exporting import moved_axis
from compat._ops.attention.parts import merged
from compat._ops.attention.patterns import Pattern, attention_under, gradients_under
from compat.xformers.ops.fmha import attn_bias, common, cutlass, flash
from compat.xformers.ops.fmha.attn_bias import AttentionBias, BlockDiagonalMask, LowerTriangularMask
from compat.xformers.ops.fmha.common import (
    AttentionBwOpBase,
    AttentionFwOpBase,
    AttentionOp,
    AttentionOpBase,
)

__all__ = [
    "AttentionBias",
    "AttentionBwOpBase",
    "AttentionFwOpBase",
    "AttentionOp",
    "AttentionOpBase",
    "BlockDiagonalMask",
    "LowerTriangularMask",
    "MemoryEfficientAttentionCutlassFwdFlashBwOp",
    "MemoryEfficientAttentionCutlassOp",
    "MemoryEfficientAttentionFlashAttentionOp",
    "attn_bias",
    "common",
    "cutlass",
    "flash",
    "memory_efficient_attention",
    "memory_efficient_attention_backward",
    "memory_efficient_attention_forward",
    "memory_efficient_attention_forward_requires_grad",
    "memory_efficient_attention_partial",
    "merge_attentions",
]

MemoryEfficientAttentionCutlassOp = (cutlass.FwOp, cutlass.BwOp)
MemoryEfficientAttentionCutlassFwdFlashBwOp = (cutlass.FwOp, flash.BwOp)
MemoryEfficientAttentionFlashAttentionOp = (flash.FwOp, flash.BwOp)


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | AttentionBias | None = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: AttentionOp | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """Return `dropout(softmax(scale * query · key + attn_bias)) @ value`.

    A query that sees no key gives zeros.

    Args:
        query: `[batch, queries, heads, depth]`. It may lack the axis of heads, or have two in its
            place, of groups and of the heads in a group.
        key: In the same form, with keys for queries. Heads that `expand` made are not copied.
        value: In the shape of `key`, though its depth may differ.
        attn_bias: One of the masks in `attn_bias`, or a tensor that broadcasts to
            `[batch, heads, queries, keys]`, where the axes of heads are those of `query`.
        p: The chance that a weight is dropped.
        scale: It is `depth ** -0.5` by default.
        op: It names the original's kernels, and has no effect.
        output_dtype: The dtype to which the result is cast.

    Returns:
        A tensor in the shape of `query`, with the depth of `value`.
    """
    out, _ = attention_under(_pattern_of(attn_bias), query, key, value, scale=scale, dropout=p)
    return out.to(output_dtype or out.dtype)


def memory_efficient_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | AttentionBias | None = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: type[AttentionFwOpBase] | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """Run `memory_efficient_attention` without gradients."""
    with torch.no_grad():
        arguments = query, key, value, attn_bias, p, scale
        return memory_efficient_attention(*arguments, output_dtype=output_dtype)


def memory_efficient_attention_forward_requires_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | AttentionBias | None = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: type[AttentionFwOpBase] | None = None,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the result and the log-sum-exp that `memory_efficient_attention_backward` takes.

    The latter is float32 `[batch, heads, queries]`, with no padding. `p` must be 0.
    """
    _refuse_dropout(p)
    with torch.no_grad():
        pattern = _pattern_of(attn_bias)
        out, lse = attention_under(pattern, query, key, value, scale=scale, with_lse=True)
    return out.to(output_dtype or out.dtype), lse


def memory_efficient_attention_backward(
    grad: Tensor,
    output: Tensor,
    lse: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | AttentionBias | None = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: type[AttentionBwOpBase] | None = None,
) -> tuple[Tensor, ...]:
    """Return the gradients of `query`, `key` and `value`, given `grad`, which is that of `output`.

    `output` and `lse` may come from attention over more keys than these. `p` must be 0.
    """
    _refuse_dropout(p)
    return gradients_under(_pattern_of(attn_bias), grad, query, key, value, output, lse, scale)


def memory_efficient_attention_partial(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | AttentionBias | None = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: AttentionOp | type[AttentionFwOpBase] | None = None,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Return attention over some of the keys and its log-sum-exp, for `merge_attentions`.

    Both have gradients, and by default are in at least float32. `p` must be 0.
    """
    _refuse_dropout(p)
    pattern = _pattern_of(attn_bias)
    out, lse = attention_under(pattern, query, key, value, scale=scale, with_lse=True)
    return out.to(output_dtype or lse.dtype), lse


def merge_attentions(
    attn_split: Tensor | Sequence[Tensor],
    lse_split: Tensor | Sequence[Tensor],
    write_lse: bool = True,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Return attention over all keys, and its log-sum-exp, from attention over each part of them.

    Args:
        attn_split: Each part's `[batch, queries, heads, depth]`, in a list or stacked. There may be
            an axis of groups before the heads.
        lse_split: Each part's `[batch, heads, queries]`, likewise.
        write_lse: Whether to return the log-sum-exp, and not `None`.
        output_dtype: The result's dtype, which is that of the parts by default.
    """
    outs, lses = (
        x if isinstance(x, Tensor) else torch.stack([*x]) for x in (attn_split, lse_split)
    )
    out, lse = merged(outs, moved_axis(lses, -1, 2))
    whole_lse = moved_axis(lse, 1, -1).contiguous() if write_lse else None
    return out.to(output_dtype or outs.dtype), whole_lse


def _pattern_of(mask: Tensor | AttentionBias | None) -> Pattern:
    if mask is None or isinstance(mask, Tensor):
        return Pattern(bias=mask)
    if not isinstance(mask, AttentionBias):
        raise TypeError(f"attn_bias must be a tensor or one of compat's masks, not {type(mask)}")
    if type(mask).__module__ != attn_bias.__name__:  # A subclass may mean another mask.
        raise NotImplementedError(
            f"attn_bias is a {type(mask).__name__}, which is not one of xformers' own masks; "
            "pass the tensor that its materialize gives"
        )
    return mask._pattern()


def _refuse_dropout(p: float) -> None:
    if p:
        raise NotImplementedError(
            "only memory_efficient_attention and its forward take a dropout p"
        )
