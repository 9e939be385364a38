"""Attention by tiles of like sequences, with a backward that finds each tile's weights again."""

from typing import Any

from torch import Tensor

from compat._base.precision import working_dtype
from compat.backends._shared.attention import ops
from compat.backends._shared.attention.engine import Three
from compat.backends._shared.attention.plain import PLAIN
from compat.backends.portable import backend


@backend.kernel("attention")
def attention(q: Tensor, *others: Any) -> tuple[Tensor, Tensor | None]:
    return ops.attention(PLAIN, working_dtype(q.dtype), q, *others)


@backend.kernel("attention_backward")
def attention_backward(q: Tensor, *others: Any) -> Three:
    return ops.attention_backward(PLAIN, working_dtype(q.dtype), q, *others)
