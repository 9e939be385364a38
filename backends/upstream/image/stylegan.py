"""StyleGAN's filters and leaky ReLU by mmcv, with the second derivatives that its losses need."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension
from compat.backends.upstream.image._fused_filter import FusedFilter

_LEAKY_RELU = 3  # In mmcv's list of activations.
_NO_CLAMP = -1.0
_NEW_FUNCTION = "bias_act"  # Before it came, `upfirdn2d` was another function too.


def _in_kernel_dtype(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x` in float16 if it and the bias both are, and otherwise in float32.

    These kernels read float16 and work in float32, but take the bias in the input's dtype.
    """
    is_half = x.dtype == torch.float16 and (bias is None or bias.dtype == x.dtype)
    return x if is_half else x.float()


def _upsampled_values(x: Tensor, up: int, pads: Sequence[int]) -> int:
    """Return a bound on the size of the maps once they are upsampled and padded."""
    more = 2 * max(*pads, 0)
    return math.prod(x.shape[:2]) * math.prod(side * up + more for side in x.shape[2:])


@mmcv_kernel(
    "upfirdn2d",
    new_function=_NEW_FUNCTION,
    values_made=lambda x, up, pads: _upsampled_values(x, max(up), pads),
)
def upfirdn2d(
    x: Tensor,
    taps: Tensor | None,
    up: Sequence[int],
    down: Sequence[int],
    pads: Sequence[int],
    flip: bool,
    gain: float,
) -> Tensor:
    y, taps = _in_kernel_dtype(x), _taps_or_one(taps, x)
    if taps.dim() == 1:
        y = _filter(y, taps[None], (up[0], 1), (down[0], 1), (*pads[:2], 0, 0), flip, 1.0)
        taps, up, down, pads = taps[:, None], (1, up[1]), (1, down[1]), (0, 0, *pads[2:])
    return _filter(y, taps, up, down, pads, flip, gain).to(x.dtype)


def _taps_or_one(taps: Tensor | None, x: Tensor) -> Tensor:
    return x.new_ones(1, 1, dtype=torch.float32) if taps is None else taps.float()


def _filter(*args: Any) -> Tensor:
    result: Tensor = _Filter.apply(*args)  # type: ignore[no-untyped-call]
    return result


class _Filter(torch.autograd.Function):
    """Runs mmcv's `upfirdn2d`. Its transpose is another such filter, so it has every derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, *options: Any) -> Any:
        ctx.options, ctx.size = options, x.shape
        _, learns_taps, *_ = ctx.needs_input_grad
        ctx.save_for_backward(x if learns_taps else None, taps)
        up, down, pads, flip, gain = options
        return mmcv_extension.upfirdn2d(
            x.contiguous(), taps.contiguous(), *up, *down, *pads, flip, gain
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, taps = ctx.saved_tensors
        up, down, pads, flip, gain = ctx.options
        learns_x, learns_taps, *_ = ctx.needs_input_grad
        back_pads, grad_x, grad_taps = [], None, None
        for axis in range(2):
            spare = ctx.size[3 - axis] * up[axis] - grad.shape[3 - axis] * down[axis]
            before = pads[2 * axis]
            back_pads += [taps.shape[1 - axis] - before - 1, spare + before - up[axis] + 1]
        if learns_x:
            grad_x = _filter(grad, taps, down, up, back_pads, not flip, gain)
        if learns_taps:  # mmcv has none. Filters are rarely learned, and are small.
            units = torch.eye(taps.numel(), dtype=taps.dtype, device=taps.device)
            filtered = (_filter(x.float(), unit.view_as(taps), *ctx.options) for unit in units)
            sums = [(grad * each).sum() for each in filtered]
            grad_taps = torch.stack(sums).view_as(taps)
        return grad_x, grad_taps, None, None, None, None, None


@mmcv_kernel(
    "bias_act",
    new_function=_NEW_FUNCTION,
    limits=[
        Limit("the leaky ReLU", lambda act: act == "lrelu"),
        Limit(
            "a positive gain and no negative slope",
            lambda alpha, gain: not (alpha < 0 or gain <= 0),
        ),
    ],
)
def bias_act(
    x: Tensor,
    bias: Tensor | None,
    dim: int,
    act: str,
    alpha: float,
    gain: float,
    clamp: float | None,
) -> Tensor:
    given = _in_kernel_dtype(x, bias)
    bias = given.new_empty(0) if bias is None else bias.to(given.dtype)
    options = _LeakyReluOptions(dim, alpha, gain, clamp)
    is_learned = torch.is_grad_enabled() and (given.requires_grad or bias.requires_grad)
    y: Tensor = _LeakyRelu.apply(given, bias, options, is_learned)  # type: ignore[no-untyped-call]
    return y.to(x.dtype)


class _LeakyReluOptions(NamedTuple):
    dim: int
    slope: float
    gain: float
    clamp: float | None


class _LeakyRelu(torch.autograd.Function):
    """Adds a bias and applies a leaky ReLU, by mmcv's `bias_act`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor, leak: _LeakyReluOptions, is_learned: bool
    ) -> Any:
        none = x.new_empty(0)
        given = x.contiguous(), bias.contiguous(), none, none, none
        y = mmcv_extension.bias_act(
            *given, 0, leak.dim, _LEAKY_RELU, leak.slope, leak.gain, _NO_CLAMP
        )
        ctx.leak = leak
        ctx.save_for_backward(y)
        if leak.clamp is not None:  # mmcv's clamp would hide a NaN.
            return y.clamp(-leak.clamp, leak.clamp)
        # Backward reads `y`, and the caller may write to its result.
        return y.clone() if is_learned else y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = _TimesSlopes.apply(grad, *ctx.saved_tensors, ctx.leak)  # type: ignore[no-untyped-call]
        _, learns_bias, *_ = ctx.needs_input_grad
        grad_bias = None
        if learns_bias:
            others = [axis for axis in range(grad.dim()) if axis != ctx.leak.dim]
            grad_bias = grad_x.sum(others) if others else grad_x
        return grad_x, grad_bias, None, None


class _TimesSlopes(torch.autograd.Function):
    """Multiplies by the slopes at the unclamped result `y`, which makes it its own backward."""

    @staticmethod
    def forward(ctx: Any, grad: Tensor, y: Tensor, leak: _LeakyReluOptions) -> Any:
        ctx.leak = leak
        ctx.save_for_backward(y)
        none, clamp = grad.new_empty(0), _NO_CLAMP if leak.clamp is None else leak.clamp
        given = grad.contiguous(), none, none, y, none
        return mmcv_extension.bias_act(
            *given, 1, leak.dim, _LEAKY_RELU, leak.slope, leak.gain, clamp
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _TimesSlopes.apply(grad, *ctx.saved_tensors, ctx.leak), None, None  # type: ignore[no-untyped-call]


@mmcv_kernel("filtered_lrelu", new_function=_NEW_FUNCTION, values_made=_upsampled_values)
def filtered_lrelu(
    x: Tensor,
    up_taps: Tensor | None,
    down_taps: Tensor | None,
    bias: Tensor | None,
    up: int,
    down: int,
    pads: Sequence[int],
    gain: float,
    slope: float,
    clamp: float | None,
    flip: bool,
) -> Tensor:
    taps = _taps_or_one(up_taps, x), _taps_or_one(down_taps, x)
    fused = FusedFilter(*taps, up, down, tuple(pads), gain, slope, clamp, flip)
    if fused.has_kernel():
        given = _in_kernel_dtype(x, bias)
        return fused(given, None if bias is None else bias.to(given.dtype)).to(x.dtype)
    y = x.float() if bias is None else x.float() + bias.float()[:, None, None]
    y = upfirdn2d(y, up_taps, (up, up), (1, 1), pads, flip, float(up * up))
    y = bias_act(y, None, 1, "lrelu", slope, gain, clamp)
    return upfirdn2d(y, down_taps, (1, 1), (down, down), (0, 0, 0, 0), flip, 1.0).to(x.dtype)
