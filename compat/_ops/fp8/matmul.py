"""The product of two FP8 matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._ops.fp8.quantize import E4M3, E5M2, Quantized, draw_quantized, layout_and_width
from compat.backends._shared.fp8.formats import has_blocks
from compat.dispatch import Draw, Form, Op
from compat.dispatch._registry import PLAIN_TORCH


def _sample(
    rows: int, inner: int, columns: int, blocks: bool, backward: bool = False
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        a = draw_quantized(draw, rows, inner, E5M2 if backward else E4M3, blocks, backward)
        b = draw_quantized(draw, columns, inner, E4M3, blocks, backward)
        bias = draw.floats(draw.raw_normal(columns), grad=False)
        return a, b, None if backward else bias, bias.dtype

    return make


_SAMPLES = {
    "tensor": _sample(16, 64, 32, False),
    "blocks": _sample(16, 128, 32, True),
    "odd_tensor_backward": _sample(7, 50, 19, False, backward=True),
    "empty": _sample(3, 0, 5, True, backward=True),
    "odd_blocks_backward": _sample(7, 75, 19, True, backward=True),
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


@_matmul.define(_SAMPLES, variant=lambda a_scale: "blocks" if has_blocks(a_scale) else "tensor")
def matmul(a: Quantized, b: Quantized, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Return `a @ b.T + bias`, summed in float32 and rounded once to `dtype`.

    `a` is `[rows, inner]` and `b` is `[out, inner]`, with the same kind of scale. `bias` is
    `[out]`. No gradient flows.
    """
    return _matmul.dispatch(*a, *b, None if bias is None else bias.detach(), dtype)


def why_not_native(device: torch.device, blocks: bool) -> str:
    """Return why this device has no faster FP8 matmul than the emulation, or "" if it has."""
    a, b, *others = _SAMPLES["blocks" if blocks else "tensor"](Draw(torch.bfloat16, device))
    backend, declined = _matmul.select(*a, *b, *others)
    if backend not in (None, *PLAIN_TORCH):
        return ""
    reasons = "".join(f"; {name}: {reason}" for name, reason in declined.items())
    return f"FP8 is emulated on {device.type}{reasons}"
