"""What the C++ kernels' wrappers share."""

from collections.abc import Iterator
from functools import cache

import torch

from compat._base.torch_private import is_jit_tracing, is_transformed
from compat.backends._shared.compiled import native
from compat.backends._shared.dense import dense

__all__ = ["dense", "has_bfloat16_dot", "native", "under_transforms"]


def under_transforms(*_: object) -> Iterator[str]:
    """Yield a reason to give way to plain torch, which batches and has forward derivatives."""
    if is_transformed():
        yield "plain torch serves torch.func and forward-mode AD"
    # Torch 2.6's dynamo cannot follow the second question.
    if not torch.compiler.is_compiling() and is_jit_tracing():
        yield "torch.jit.trace cannot pass it a list of sizes"


@cache
def has_bfloat16_dot() -> bool:
    """Tell whether this CPU multiplies bfloat16 faster than float32."""
    return bool(native().has_bfloat16_dot())
