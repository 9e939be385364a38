"""What the kernels over Transformer Engine share.

Its rotary kernel is not used, since that takes angles and our op takes tables.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.aliases import is_replaced
from compat.backends import Limit
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31, NO_EMPTY_TENSOR
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import transformer_engine

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_LIMITS = (NO_EMPTY_TENSOR, INPUTS_UNDER_2_31, Limit("a GPU", lambda x: x.device.type == "cuda"))


def engine_extension() -> Any:
    """Return Transformer Engine's module of compiled functions."""
    return transformer_engine["pytorch.cpp_extensions"]


def engine_declines(*_: Any) -> Iterator[str]:
    """Yield the reasons, if any, why the installed Transformer Engine cannot be called."""
    if not transformer_engine[""].__version__.startswith("2."):
        yield "only release 2 of Transformer Engine has these signatures"
    if is_replaced("transformer_engine"):
        yield "its kernels import their package by name, which compat.install() has replaced"


def gives_way_if_mixed(dtype: torch.dtype, *tensors: Tensor) -> Iterator[str]:
    """Yield the reason to leave a call to the next backend, unless all of it is in `dtype`."""
    if any(tensor.dtype != dtype for tensor in tensors):
        yield "with mixed dtypes, float32 copies would cost more than Transformer Engine's kernel"


def in_one_dtype(dtype: torch.dtype, *tensors: Tensor) -> list[Tensor]:
    """Return the tensors contiguous, in `dtype` if they all have it and otherwise in float32."""
    common = dtype if all(tensor.dtype == dtype for tensor in tensors) else torch.float32
    return [tensor.to(common).contiguous() for tensor in tensors]


engine_kernel = partial(
    backend.kernel,
    needs=transformer_engine,
    dtypes=_DTYPES,
    limits=_LIMITS,
    stands_by=True,
    note="release 2; `triton` comes first for mixed dtypes",
)
