"""Makes all that a layer's products need of a matrix with one scale, in one pass over it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._ops.fp8.quantize import (
    DTYPES,
    E4M3,
    E5M2,
    FORMAT_NAMES,
    Quantized,
    at_most_float32,
    draw_scale,
    draw_values,
    layout_and_width,
)
from compat.dispatch import Form, Op
from compat.dispatch._registry import PLAIN_TORCH

_Results = tuple[Tensor, Tensor, Tensor, Tensor]
_cast = Op[_Results]("fp8_cast", Form("x[rows columns]", other_sizes=layout_and_width))


@_cast.define(
    {
        "given": lambda draw: (
            draw_values(draw, 70, 131),
            draw_scale(draw, 7.3),
            E4M3,
            False,
            True,
        ),
        "own": lambda draw: (draw_values(draw, 37, 3).T, None, E5M2, False, True),
        "power_of_two": lambda draw: (draw_values(draw, 5, 64), None, E4M3, True, False),
        "special": lambda draw: (draw_values(draw, 5, 7, special=True), None, E4M3, False, True),
    },
    dtypes=DTYPES,
    variant=lambda fp8: FORMAT_NAMES[fp8],
)
def cast(
    x: Tensor, scale: Tensor | None, fp8: torch.dtype, power_of_two: bool, transposed: bool
) -> _Results:
    """Return the FP8 bytes of `x * scale` and of its transpose, `1 / scale`, and the amax of `x`.

    `x` is `[rows, columns]`. `scale` is float32 `[]`, or `None` for that of current scaling, which
    `power_of_two` rounds down. Both matrices are contiguous, and the second is empty unless
    `transposed`. The inverse is float32 `[1]`, and the amax float32 `[]`.
    """
    return _cast.dispatch(at_most_float32(x), scale, fp8, power_of_two, transposed)


class Cast(NamedTuple):
    """A quantised matrix, its transpose if that was asked for, and its amax."""

    plain: Quantized
    transposed: Quantized | None
    largest: Tensor


def cast_if_fused(
    x: Tensor, scale: Tensor | None, fp8: torch.dtype, power_of_two: bool, transposed: bool
) -> Cast | None:
    """Run `cast` where a backend has a kernel for it, and otherwise return `None`.

    Only a GPU has, since only its products need a transpose that is laid out anew.
    """
    arguments: tuple[Any, ...] = at_most_float32(x), scale, fp8, power_of_two, transposed
    if _cast.select(*arguments)[0] in (None, *PLAIN_TORCH):
        return None
    data, turned, inverse, largest = cast(*arguments)
    second = Quantized(turned, inverse, fp8) if transposed else None
    return Cast(Quantized(data, inverse, fp8), second, largest)
