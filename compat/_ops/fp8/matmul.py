"""The product of two FP8 matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._ops.fp8.quantize import (
    E4M3,
    E5M2,
    Quantized,
    draw_quantized,
    layout_and_width,
    scaling_of,
)
from compat.backends._shared.fp8.formats import has_blocks, is_inverse
from compat.dispatch import Draw, Form, Op, Work
from compat.dispatch._registry import PLAIN_TORCH


def _sample(
    rows: int, inner: int, columns: int, kind: str, backward: bool = False
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        a = draw_quantized(draw, rows, inner, E5M2 if backward else E4M3, kind, backward)
        b = draw_quantized(draw, columns, inner, E4M3, kind, backward)
        bias = draw.floats(draw.raw_normal(columns), grad=False)
        return a, b, None if backward else bias, bias.dtype, kind == "power_of_two_tiles"

    return make


_SAMPLES = {
    "tensor": _sample(16, 64, 32, "tensor"),
    "blocks": _sample(16, 128, 32, "blocks"),
    "odd_tensor_backward": _sample(7, 50, 19, "tensor", backward=True),
    "empty": _sample(3, 0, 5, "blocks", backward=True),
    "odd_blocks_backward": _sample(7, 75, 19, "blocks", backward=True),
    "inverse": _sample(7, 64, 19, "inverse"),
    "tiles": _sample(7, 150, 19, "tiles"),
    "power_of_two_tiles": _sample(5, 256, 16, "power_of_two_tiles"),
    "odd_tiles_backward": _sample(7, 150, 9, "power_of_two_tiles", backward=True),
}
_matmul = Op[Tensor](
    "fp8_matmul",
    Form(
        "a[rows inner] a_scale[rows blocks] b[Out inner] b_scale[Out blocks] bias[Out] "
        "-> [rows Out]",
        cut="rows Out",
        products="rows inner Out",
        other_sizes=layout_and_width,
    ),
)


def _variant(a_scale: Tensor, scaling: str) -> str:
    return scaling or ("blocks" if has_blocks(a_scale) else "tensor")


@_matmul.define(_SAMPLES, variant=_variant, work=lambda a, b: Work(a.numel() * b.shape[0]))
def matmul(
    a: Quantized,
    b: Quantized,
    bias: Tensor | None,
    dtype: torch.dtype,
    power_of_two: bool = False,
    fast: bool = False,
) -> Tensor:
    """Return `a @ b.T + bias`, summed in float32 and rounded once to `dtype`.

    `a` is `[rows, inner]` and `b` is `[out, inner]`, with the same kind of scale. `bias` is
    `[out]`. No gradient flows. `power_of_two` promises that of all tiles' scales, and `fast` lets a
    GPU shorten its partial sums.
    """
    return _matmul.dispatch(*_arguments(a, b, bias, dtype, power_of_two, fast))


def _arguments(
    a: Quantized,
    b: Quantized,
    bias: Tensor | None,
    dtype: torch.dtype,
    power_of_two: bool,
    fast: bool = False,
) -> tuple[Any, ...]:
    if is_inverse(a.scale) != is_inverse(b.scale):
        a, b = map(_with_inverse, (a, b))
    bias = None if bias is None else bias.detach()
    # Only the fused cast's results ask for speed, so a kernel without the options keeps all others.
    return *a, *b, bias, dtype, scaling_of(a.scale, power_of_two), fast and is_inverse(a.scale)


def _with_inverse(matrix: Quantized) -> Quantized:
    if is_inverse(matrix.scale):
        return matrix
    return matrix._replace(scale=matrix.scale.reciprocal().view(1))


def why_not_native(device: torch.device, kind: str) -> str:
    """Return why this device has no faster FP8 matmul than the emulation, or "" if it has.

    `kind` is that of the scales: "tensor", "blocks" or "power_of_two_tiles".
    """
    backend, declined = _matmul.select(*_arguments(*_SAMPLES[kind](Draw(torch.float16, device))))
    if backend not in (None, *PLAIN_TORCH):
        return ""
    reasons = "".join(f"; {name}: {reason}" for name, reason in declined.items())
    return f"FP8 is emulated on {device.type}{reasons}"
