"""A sparse max pool's gradient, which goes whole to every tied row, as spconv's does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def window_max(members: Tensor, windows: Tensor, largest_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `largest_of(members)`, whose gradient goes to every member that equals it.

    `members` is `[pairs, channels]`, and `windows` names the result's row for each.
    """
    largest: Tensor = _WindowMax.apply(members, windows, largest_of)  # type: ignore[no-untyped-call]
    return largest


class _WindowMax(torch.autograd.Function):
    @staticmethod
    def forward(members: Tensor, windows: Tensor, largest_of: Callable[[Tensor], Tensor]) -> Tensor:
        return largest_of(members)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        members, windows, _ = inputs
        ctx.save_for_backward(members == output.index_select(0, windows), windows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        is_largest, windows = ctx.saved_tensors
        return torch.where(is_largest, grad.index_select(0, windows), 0), None, None
