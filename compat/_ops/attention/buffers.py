"""Writes attention's results into tensors that the caller has made for them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_floats


def write_into(name: str, buffer: Tensor | None, value: Tensor) -> Tensor:
    """Return `value`, or the caller's `buffer` once it holds it."""
    if buffer is None:
        return value
    check_floats(name, buffer, *value.shape)
    with torch.no_grad():
        return buffer.copy_(value)


def write_gradients(buffers: Sequence[Tensor | None], found: Sequence[Tensor]) -> list[Tensor]:
    """Return the gradients of `q`, `k` and `v`, each in the caller's buffer if it has one."""
    if any(buffer is not None and buffer.dtype == torch.float32 for buffer in buffers):
        raise TypeError(
            "dq, dk and dv cannot be float32, as in the original: ring attention takes "
            "`.float()` of them for a copy, and would sum wrong gradients. Use 16 bits or float64"
        )
    return list(map(write_into, ("dq", "dk", "dv"), buffers, found))
