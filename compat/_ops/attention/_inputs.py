"""The input checks of dot-product attention, and the form in which its kernels take a call."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.precision import working_dtype
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import (
    check_broadcasts,
    check_floating,
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
    check_tensor,
)
from compat._ops.attention.lengths import is_readable
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.sequences import Sequences
from compat.dispatch import autocast_inputs


def checked(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
    causal: bool,
    window: Sequence[int],
    bottom_right: bool,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    alibi_slopes: Tensor | None,
    softcap: float,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    dropout: float = 0.0,
) -> Call:
    """Check the arguments, apply autocast, and make packed tensors a batch of 1."""
    if (cu_seqlens_q is None) != (cu_seqlens_k is None):
        raise ValueError("packed sequences need both cu_seqlens_q and cu_seqlens_k")
    q, k, v = _checked_tensors(q, k, v, is_packed=cu_seqlens_q is not None)
    lengths = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    count = _checked_count(q, *lengths)
    if alibi_slopes is not None:
        alibi_slopes = _checked_slopes(alibi_slopes, q, count)
    if isinstance(scale, Tensor) and scale.requires_grad:
        raise TypeError("the softmax's scale gets no gradient; to learn one, multiply q by it")
    scale = q.shape[3] ** -0.5 if scale is None else float(scale)
    _check_numbers(scale, softcap, dropout)
    left, right = _checked_window(window)
    right = 0 if causal else right
    call = Call(q, k, v, scale, left, right, True, *lengths, alibi_slopes, float(softcap))
    sequences = _sequences_if_readable(call) if call.has_lengths() else None
    # More kernels align to the bottom right, so the other corner stays only where it matters.
    has_places = call.has_band() or alibi_slopes is not None
    bottom_right = bool(bottom_right) or not has_places or _are_square(call, sequences)
    bias, mask = _checked_tables(call, bias, mask)
    others = *lengths, alibi_slopes, float(softcap), bias, mask, float(dropout)
    return Call(q, k, v, scale, left, right, bottom_right, *others)


def _are_square(call: Call, sequences: Sequences | None) -> bool:
    """Tell whether each sequence is known to have as many queries as keys."""
    if sequences is not None:
        return sequences.queries.lengths == sequences.keys.lengths
    are_shared = call.cu_seqlens_q is call.cu_seqlens_k and call.seqused_q is call.seqused_k
    return are_shared and is_known(call.q.shape[1] == call.k.shape[1])


def _checked_tensors(
    q: Tensor, k: Tensor, v: Tensor, is_packed: bool
) -> tuple[Tensor, Tensor, Tensor]:
    check_floats("q", q, *([] if is_packed else ["batch"]), "queries", "heads", "depth")
    check_floats("k", k, *q.shape[:-3], "keys", "heads", q.shape[-1])
    check_floats("v", v, *k.shape[:-1], "depth")
    check_same_device(q=q, k=k, v=v)
    heads, key_heads = q.shape[-2], k.shape[-2]
    if key_heads == 0 or heads == 0 or heads % key_heads:
        raise ValueError(f"k's {key_heads} heads must divide q's {heads} heads, and be at least 1")
    if q.shape[-1] == 0 or v.shape[-1] == 0:
        raise ValueError(f"the heads of q and v need a depth, not {q.shape[-1]} and {v.shape[-1]}")
    q, k, v = autocast_inputs(q.device.type, (q, k, v))
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"q, k and v must have one dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    return (q[None], k[None], v[None]) if is_packed else (q, k, v)


def _checked_count(
    q: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
) -> int:
    """Return the number of sequences, once the tables of lengths agree on it."""
    count = q.shape[0]
    if cu_seqlens_q is not None:
        check_shape("cu_seqlens_q", cu_seqlens_q, "sequences + 1")
        count = cu_seqlens_q.shape[0] - 1
        if count < 0:
            raise ValueError("cu_seqlens_q must start at 0, but is empty")
    tables = (
        ("cu_seqlens_q", cu_seqlens_q, count + 1),
        ("cu_seqlens_k", cu_seqlens_k, count + 1),
        ("seqused_q", seqused_q, count),
        ("seqused_k", seqused_k, count),
    )
    for name, table, size in tables:
        if table is not None:
            check_integer(name, table)
            check_shape(name, table, size)
            check_same_device(q=q, **{name: table})
    return count


def _checked_slopes(slopes: Tensor, q: Tensor, count: int) -> Tensor:
    check_floating("alibi_slopes", slopes)
    check_same_device(q=q, alibi_slopes=slopes)
    heads, rows = q.shape[2], slopes.shape[0] if slopes.dim() == 2 else 1
    if slopes.dim() not in (1, 2) or slopes.shape[-1] != heads or (rows != 1 and rows != count):
        raise ValueError(
            f"alibi_slopes must have shape [{heads}] or [{count}, {heads}], "
            f"not {list(slopes.shape)}"
        )
    return slopes.to(working_dtype(q.dtype)).view(-1, heads)


def _checked_window(window: Sequence[int]) -> tuple[int, int]:
    if not isinstance(window, (tuple, list)) or len(window) != 2:
        raise ValueError(f"the window's size must be a pair (left, right), not {window!r}")
    left, right = (whole_number("each side of the window", side, least=-1) for side in window)
    return left, right


def _sequences_if_readable(call: Call) -> Sequences | None:
    """Check and return the lengths, unless a graph is being made. Its kernel then checks them."""
    return call.sequences() if is_readable(call.q) else None


def _check_numbers(scale: float, softcap: float, dropout: float) -> None:
    if not -math.inf < scale < math.inf:
        raise ValueError(f"the softmax's scale must be finite, not {scale}")
    if not 0 <= softcap < math.inf:
        raise ValueError(f"softcap must be positive and finite, or 0 for no cap, not {softcap}")
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and under 1, not {dropout}")


def _checked_tables(
    call: Call, bias: Tensor | None, mask: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """Return the bias and the mask with 4 axes. The bias is in `q`'s dtype or its working one."""
    if bias is not None:
        check_floating("bias", bias)
        bias = _checked_table("bias", bias, call)
        bias = bias if bias.dtype == call.q.dtype else bias.to(working_dtype(call.q.dtype))
    if mask is not None:
        check_tensor("mask", mask)
        if mask.dtype != torch.bool:
            raise TypeError(f"mask must have dtype bool, not {mask.dtype}")
        mask = _checked_table("mask", mask, call)
    return bias, mask


def _checked_table(name: str, table: Tensor, call: Call) -> Tensor:
    check_same_device(q=call.q, **{name: table})
    count, queries, heads, keys = *call.q.shape[:3], call.k.shape[1]
    padded = table[(None,) * (4 - table.dim())]
    if call.cu_seqlens_q is not None:
        # It may have any size that holds the longest sequence.
        count, queries, keys = call.cu_seqlens_q.shape[0] - 1, *padded.shape[-2:]
        if (sequences := _sequences_if_readable(call)) is not None:
            queries = max(queries, sequences.queries.longest)
            keys = max(keys, sequences.keys.longest)
    check_broadcasts(name, table, (count, heads, queries, keys))
    return padded if table.requires_grad else _unexpanded(padded)


def _unexpanded(table: Tensor) -> Tensor:
    """Undo `expand`, so that no copy of a table grows to the square of the tokens."""
    for axis in range(4):
        if table.stride(axis) == 0 and table.shape[axis] > 1:
            table = table.narrow(axis, 0, 1)
    return table


def check_sinks(call: Call, sinks: Tensor | None) -> None:
    """Check that there is one score for each head, on the queries' device."""
    if sinks is not None:
        check_floats("sinks", sinks, call.q.shape[2])
        check_same_device(q=call.q, sinks=sinks)


def check_results(q: Tensor, v: Tensor, grad: Tensor, out: Tensor, lse: Tensor) -> None:
    """Check that attention of this `q` and `v` could have given `out` and `lse`."""
    check_floats("out", out, *q.shape[:-1], v.shape[-1])
    check_floats("the gradient of out", grad, *out.shape)
    check_floats("softmax_lse", lse, *q.shape[:-3], q.shape[-2], q.shape[-3])
    check_same_device(q=q, grad=grad, out=out, softmax_lse=lse)
