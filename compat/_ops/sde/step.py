"""The pass over the latents: mean, sample and squared error."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat._ops.sde.transition import Transition
from compat.dispatch import Draw, Form, Op


def _sample(rows: int, size: int, kind: str) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        def values(*shape: int, dtype: torch.dtype | None = None, grad: bool = True) -> Tensor:
            raw = draw.raw_normal(*shape)
            # On this grid the sums are exact, so y rounds the same way in every precision.
            return draw.floats(raw.mul(64).round() / 64 if kind == "rounded" else raw, dtype, grad)

        wide = working_dtype(draw.dtype)
        a, b, s = (values(rows, dtype=wide, grad=False) for _ in range(3))
        if kind == "given":
            x, v = values(size, rows, dtype=wide).T, values(rows, size)
            return x, v, values(rows, size, grad=False), a, b, None, None
        noise = values(rows, size, dtype=wide, grad=False)
        rounding = draw.dtype if kind == "rounded" and draw.dtype != wide else None
        return values(rows, size), values(rows, size), noise, a, b, s, rounding

    return make


_SAMPLES = {
    "drawn": _sample(3, 77, "drawn"),
    "rounded": _sample(2, 131, "rounded"),
    "long_rows": _sample(9, 8195, "drawn"),
    "no_rows": _sample(0, 5, "drawn"),
    "no_values": _sample(2, 0, "given"),
    "replayed": _sample(5, 35, "given"),
}
_step = Op[tuple[Tensor | None, Tensor, Tensor]](
    "sde_step",
    Form(
        "sample[rows length] output[rows length] other[rows length] sample_scale[rows] "
        "output_scale[rows] noise_scale[rows] -> [rows length] [rows length] [rows]",
        cut="rows",
    ),
)


@_step.define(_SAMPLES, variant=lambda noise_scale: "replayed" if noise_scale is None else "drawn")
def sde_step(
    sample: Tensor,
    output: Tensor,
    other: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    noise_scale: Tensor | None,
    rounding: torch.dtype | None,
) -> tuple[Tensor | None, Tensor, Tensor]:
    """Return the drawn y, the mean m, and each row's mean of `(y - m)**2`.

    Args:
        sample: The latents x, `[rows, size]`.
        output: The model's output v, `[rows, size]`.
        other: The noise, or without a `noise_scale` y itself, `[rows, size]`. It gets no gradient.
        sample_scale: a in `m = a * x + b * v`, `[rows]`.
        output_scale: b, `[rows]`.
        noise_scale: s in `y = m + s * noise`, `[rows]`, or `None` to score a given y.
        rounding: The dtype to which a drawn y is rounded before it is scored. `None` means the
            working dtype.

    Returns:
        y as `[rows, size]`, or `None` if it was given. Then, in the working dtype, m as
        `[rows, size]`, and the errors as `[rows]`, for whose gradient y is a constant.
    """
    dtype = rounding or working_dtype(sample.dtype)
    return _step.dispatch(
        sample, output, other.detach(), sample_scale, output_scale, noise_scale, dtype
    )


def take_step(
    step: Transition,
    sample: Tensor,
    output: Tensor,
    other: Tensor,
    *,
    draw: bool,
    carry: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the next latents y, each row's log-probability of them, and their mean.

    `other` is the noise if `draw`, and otherwise y. It works in float32, but y keeps a 16-bit dtype
    that `sample` and `output` share. A step of second order has a `carry`, which adds to `sample`.
    """
    shared_short = sample.dtype == output.dtype and sample.dtype.itemsize == 2
    dtype = sample.dtype if shared_short else torch.float32
    if not draw:
        other = other.to(dtype)
    if carry is not None:
        sample = sample + carry
    rows, tokens = sample.shape[0], step.sample_scale.shape[1]
    flat = (rows * tokens, math.prod(sample.shape[1 if tokens == 1 else 2 :]))

    def latents(tensor: Tensor) -> Tensor:
        return (tensor.float() if tensor.dtype == torch.float64 else tensor).reshape(flat)

    def scale(tensor: Tensor) -> Tensor:
        return tensor.expand(rows, tokens).reshape(-1)

    drawn, mean, error = sde_step(
        latents(sample),
        latents(output),
        latents(other),
        scale(step.sample_scale),
        scale(step.output_scale),
        scale(step.noise_scale) if draw else None,
        dtype,
    )
    scores = step.offset - step.error_weight * error.view(rows, tokens)
    y = other if drawn is None else drawn.reshape(sample.shape)
    return y, scores.contiguous().sum(1), mean.reshape(sample.shape)
