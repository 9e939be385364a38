"""Rotary position embedding."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import concat, constant, fixed, given, run


@backend.kernel("rotary")
def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    heads, width = given(x), fixed(cos.shape[3])
    if width == 0:
        return x.clone()
    partners = [
        place ^ 1 if interleaved else (place + width // 2) % width for place in range(width)
    ]
    signs = [-1.0 if place < partner else 1.0 for place, partner in enumerate(partners)]
    turned = heads.take(constant(partners), 3) * (given(sin) * constant(signs))
    y = heads[..., :width] * given(cos) + turned
    return run(
        y if width == fixed(x.shape[3]) else concat([y, heads[..., width:]], 3), x.shape, x.dtype
    )
