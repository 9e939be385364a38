"""Attention by tiles of like sequences, with a backward that finds each tile's weights again."""

from torch import Tensor

from compat._base.precision import working_dtype
from compat.backends._shared.attention import ops
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import Three
from compat.backends._shared.attention.kernels import as_attention, as_attention_backward
from compat.backends._shared.attention.plain import PLAIN
from compat.backends.portable import backend


@backend.kernel("attention")
@as_attention
def attention(call: Call, with_lse: bool) -> tuple[Tensor, Tensor | None]:
    return ops.attention(PLAIN, working_dtype(call.q.dtype), call, with_lse)


@backend.kernel("attention_backward")
@as_attention_backward
def attention_backward(call: Call, grad: Tensor, out: Tensor, lse: Tensor) -> Three:
    return ops.attention_backward(PLAIN, working_dtype(call.q.dtype), call, grad, out, lse)
