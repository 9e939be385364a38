"""Copies tokens to their experts' rows, and sums the rows back. Each is the other's derivative."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import at_precision_of, widen
from compat.backends._shared.experts.places import NOWHERE
from compat.dispatch import Draw, Form, Op

_Sample = Callable[[Draw], tuple[Any, ...]]


def _places(draw: Draw, tokens: int, choices: int, used: int) -> Tensor:
    order = draw.raw_normal(tokens * choices).argsort().view(tokens, choices)
    return order.masked_fill(order >= used, NOWHERE).int().to(draw.device)


def _permute_sample(tokens: int, choices: int, used: int, rows: int, channels: int) -> _Sample:
    return lambda draw: (
        draw.normal(channels, tokens).T,
        _places(draw, tokens, choices, used),
        rows,
    )


def _unpermute_sample(
    tokens: int, choices: int, used: int, rows: int, channels: int, weighted: bool
) -> _Sample:
    def make(draw: Draw) -> tuple[Any, ...]:
        weights = draw.floats(draw.raw_normal(tokens, choices), torch.float32) if weighted else None
        return draw.normal(channels, rows).T, _places(draw, tokens, choices, used), weights

    return make


_permute = Op[Tensor](
    "moe_permute",
    Form(
        "x[tokens Channels] places[tokens Choices] -> [rows Channels]",
        cut="Channels",
        counts="rows",
    ),
)
_unpermute = Op[Tensor](
    "moe_unpermute",
    Form(
        "y[rows Channels] places[tokens Choices] weights[tokens Choices] -> [tokens Channels]",
        cut="Channels",
    ),
)


@_permute.define(
    {
        "every_choice": _permute_sample(9, 3, 27, 27, 16),
        "dropped": _permute_sample(9, 5, 20, 13, 7),
        "spare_rows": _permute_sample(4, 2, 5, 11, 3),
        "one_channel": _permute_sample(40, 1, 17, 17, 1),
    }
)
def permute(x: Tensor, places: Tensor, rows: int) -> Tensor:
    """Return `[rows, channels]`, with each token of `x` in its `places`, as its kernel says."""
    result: Tensor = _Permute.apply(x, places, rows)  # type: ignore[no-untyped-call]
    return result


@_unpermute.define(
    {
        "weighted": _unpermute_sample(9, 3, 27, 27, 16, True),
        "dropped": _unpermute_sample(9, 5, 20, 13, 7, False),
        "spare_rows": _unpermute_sample(4, 2, 5, 11, 3, True),
        "one_channel": _unpermute_sample(40, 1, 17, 17, 1, False),
    }
)
def unpermute(y: Tensor, places: Tensor, weights: Tensor | None) -> Tensor:
    """Return the sum of each token's rows of `y`, times their `weights`, as its kernel says."""
    weights = None if weights is None else widen(at_precision_of(weights, y.dtype))
    result: Tensor = _Unpermute.apply(y, places, weights)  # type: ignore[no-untyped-call]
    return result


def permute_choices(values: Tensor, places: Tensor, rows: int) -> Tensor:
    """Return `[rows]`, with the value of each choice, `[tokens, choices]`, in its own row."""
    return permute(values.reshape(-1, 1), places.reshape(-1, 1), rows).squeeze(1)


class _Permute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, places: Tensor, rows: int) -> Tensor:
        ctx.save_for_backward(places)
        if not (x.numel() and places.numel() and rows):  # No vendor's kernel takes these.
            return x.new_zeros(rows, x.shape[1])
        return _permute.dispatch(x.detach(), places, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (places,) = ctx.saved_tensors
        return unpermute(grad, places, None), None, None


class _Unpermute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, places: Tensor, weights: Tensor | None) -> Tensor:
        ctx.rows = len(y)
        ctx.save_for_backward(y if ctx.needs_input_grad[2] else None, places, weights)
        if not (y.numel() and places.numel()):
            return y.new_zeros(len(places), y.shape[1])
        return _unpermute.dispatch(
            y.detach(), places, None if weights is None else weights.detach()
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor | None]:
        y, places, weights = ctx.saved_tensors
        grad_y, grad_weights = permute(grad, places, ctx.rows), None
        if y is not None:
            dots = (widen(grad_y) * y).sum(1, keepdim=True)
            grad_weights = unpermute(dots, places.reshape(-1, 1), None).view(places.shape)
        if weights is not None:
            grad_y = (grad_y * permute_choices(weights, places, ctx.rows)[:, None]).to(grad.dtype)
        return grad_y, None, grad_weights
