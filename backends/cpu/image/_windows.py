"""The one op behind correlation and CARAFE, which is also its own derivative.

It has three operands: fine maps `[images, channels, height * scale, width * scale]`, weights with
`side * side` taps in place of the channels, and a source `[images, channels, height, width]`. Each
fine pixel has a window of taps, `jump` apart, around the source's pixel under it. The op multiplies
two operands, and sums over whatever the third lacks.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat.backends.cpu._native import dense, native

FINE, WEIGHTS, SOURCE = range(3)


def _fake(first: Tensor, wanted: int, shape: Sequence[int], side: int, scale: int) -> Tensor:
    images, channels, height, width = shape
    if wanted == SOURCE:
        return first.new_empty(shape)
    planes = channels if wanted == FINE else side * side
    return first.new_empty(images, planes, height * scale, width * scale)


def _save(
    ctx: Any,
    first: Tensor,
    second: Tensor,
    wanted: int,
    shape: Sequence[int],
    side: int,
    jump: Sequence[int],
    scale: int,
) -> None:
    ctx.save_for_backward(first, second)
    ctx.wanted, ctx.settings = wanted, (shape, side, jump, scale)


def _backward(ctx: Any, grad: Tensor, needs_first: bool, needs_second: bool) -> Gradients:
    operands = list(ctx.saved_tensors)
    operands.insert(ctx.wanted, grad.contiguous())
    first, second = (place for place in (FINE, WEIGHTS, SOURCE) if place != ctx.wanted)

    def gradient(place: int) -> Tensor:
        one, other = operands[:place] + operands[place + 1 :]
        return window_sums(one, other, place, *ctx.settings)

    return {
        "first": gradient(first) if needs_first else None,
        "second": gradient(second) if needs_second else None,
    }


@library_op("window_sums", fake=_fake, save=_save, backward=_backward)
def window_sums(
    first: Tensor,
    second: Tensor,
    wanted: int,
    shape: Sequence[int],
    side: int,
    jump: Sequence[int],
    scale: int,
) -> Tensor:
    """Return the `wanted` operand from the two others, in their order. `shape` is the source's."""
    return native().window_sums(*dense(first, second), wanted, shape, side, jump, scale)
