"""Attention by torch_npu's `npu_fusion_attention` and its gradient."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.devices import is_capturing
from compat.backends import Limit
from compat.backends._shared.attention import ops
from compat.backends._shared.attention.call import BACKWARD_FIELDS, Call
from compat.backends._shared.attention.engine import ENGINES, STATE_ON_THE_HOST, Engine, Three
from compat.backends._shared.attention.kernels import as_attention, as_attention_backward
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP
from compat.backends.ascend._libraries import missing_from_torch_npu, torch_npu
from compat.backends.ascend.attention import _packed
from compat.backends.ascend.attention._batched import Batched
from compat.backends.ascend.attention._launches import MOST_TOKENS, STATE_SIZE

_MOST_HEADS, _MOST_DEPTH = 256, 768
_MOST_KEYS_IN_A_TABLE = 2**19  # A longer row of float32 has too many blocks to step over.
_SHARING_LSE, _KEEPING_LSE = "torch_npu's", "torch_npu's, without the log-sum-exp"
_CALL = " ".join(Call._fields)


def _engine(shares_lse: bool, call: Call, dtype: torch.dtype) -> Engine:
    """Choose a layout. This runs inside the op, so a compiled graph serves any lengths."""
    if call.has_lengths():
        sequences = call.sequences()
        if len(sequences.runs) > 1 and _packed.fits(call, sequences):
            return _packed.Packed(call, sequences, shares_lse)
    return Batched(call, dtype)


ENGINES.update({_SHARING_LSE: partial(_engine, True), _KEEPING_LSE: partial(_engine, False)})
STATE_ON_THE_HOST.update({_SHARING_LSE: STATE_SIZE, _KEEPING_LSE: STATE_SIZE})


def _dtype_for(call: Call) -> torch.dtype:
    """The kernel takes its bias in the dtype of the queries, which are scaled beforehand."""
    if call.alibi_slopes is not None:
        return torch.float32
    if call.bias is not None and (call.bias.dtype != call.q.dtype or abs(call.scale) > 1):
        return torch.float32
    return call.q.dtype


def _has_few_keys(*args: Any) -> bool:
    call = Call(*args)
    tables = call.bias, call.mask, call.alibi_slopes
    has_table = bool(call.dropout) or any(table is not None for table in tables)
    most = _MOST_KEYS_IN_A_TABLE if has_table else MOST_TOKENS
    if call.k.shape[1] <= most:
        return True
    return not torch.compiler.is_compiling() and call.sequences().keys.longest <= most


def _is_shallow(q: Tensor, v: Tensor, with_lse: bool = False) -> bool:
    """The log-sum-exp's gradient takes one more channel of the values."""
    return max(q.shape[3], v.shape[3] + (with_lse and torch.is_grad_enabled())) <= _MOST_DEPTH


def _limits(call_fields: str, depth_fields: str) -> list[Limit]:
    few_keys = "at most 2^20 keys in a sequence, or 2^19 with a table or dropout"
    return [
        RECENT_CHIP,
        Limit("no cap", lambda softcap: not softcap),
        Limit(f"at most {_MOST_HEADS} heads", lambda q: q.shape[2] <= _MOST_HEADS),
        Limit(f"a depth of at most {_MOST_DEPTH}", _is_shallow, of=depth_fields),
        Limit(
            "no capture of an NPU graph",
            lambda q: torch.compiler.is_compiling() or not is_capturing(q.device),
        ),
        Limit(few_keys, _has_few_keys, of=call_fields),
    ]


def _declines(*_: Any) -> tuple[str, ...]:
    forward = missing_from_torch_npu("npu_fusion_attention")
    return forward or missing_from_torch_npu("npu_fusion_attention_grad")


@backend.kernel(
    "attention",
    needs=torch_npu,
    declines=_declines,
    limits=[
        *_limits(_CALL, "q v with_lse"),
        # The vendor returns a gradient for its bias, but never writes to it.
        Limit(
            "no gradient of a bias or of slopes",
            lambda *args: not Call(*args).learns_tables(),
            of=_CALL,
        ),
    ],
)
@as_attention
def attention(call: Call, with_lse: bool) -> tuple[Tensor, Tensor | None]:
    return ops.attention(
        _SHARING_LSE if with_lse else _KEEPING_LSE, _dtype_for(call), call, with_lse
    )


@backend.kernel(
    "attention_backward",
    needs=torch_npu,
    declines=_declines,
    limits=_limits(" ".join(Call._fields[:BACKWARD_FIELDS]), "q v"),
)
@as_attention_backward
def attention_backward(call: Call, grad: Tensor, out: Tensor, lse: Tensor) -> Three:
    return ops.attention_backward(_SHARING_LSE, _dtype_for(call), call, grad, out, lse)
