"""StyleGAN's filters and leaky ReLU. Its regularisers need their second derivatives."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import LIMITS, UP_TO_FLOAT32, extension, unfit

_LEAKY_RELU = 3  # In mmcv's list of activations.


def _unfit(*tensors: Tensor | None, made: int = 0) -> Iterator[str]:
    yield from unfit(*tensors, made=made)
    if not hasattr(extension(), "bias_act"):
        yield "an mmcv before 2.0 has other kernels for StyleGAN"


def _unfit_to_filter(
    x: Tensor, up: int, pads: Sequence[int], *others: Tensor | None
) -> Iterator[str]:
    more = 2 * max(*pads, 0)
    made = math.prod(x.shape[:2]) * math.prod(side * up + more for side in x.shape[2:])
    return _unfit(x, *others, made=made)


@backend.kernel(
    "upfirdn2d",
    declines=lambda x, taps, up, down, pads, *_: _unfit_to_filter(x, max(up), pads, taps),
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=LIMITS,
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
    y = x.float()
    taps = y.new_ones(1, 1) if taps is None else taps.float()
    if taps.dim() == 1:
        y = _filter(y, taps[None], (up[0], 1), (down[0], 1), (*pads[:2], 0, 0), flip, 1.0)
        taps, up, down, pads = taps[:, None], (1, up[1]), (1, down[1]), (0, 0, *pads[2:])
    return _filter(y, taps, up, down, pads, flip, gain).to(x.dtype)


def _filter(*args: Any) -> Tensor:
    result: Tensor = _Filter.apply(*args)  # type: ignore[no-untyped-call]
    return result


class _Filter(torch.autograd.Function):
    """Its transpose is another such filter, so it has derivatives of any order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, *options: Any) -> Any:
        ctx.options, ctx.size = options, x.shape
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, taps)
        up, down, pads, flip, gain = options
        return extension().upfirdn2d(
            x.contiguous(), taps.contiguous(), *up, *down, *pads, flip, gain
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, taps), (up, down, pads, flip, gain) = ctx.saved_tensors, ctx.options
        back, by_x, by_taps = [], None, None
        for axis in range(2):
            spare = ctx.size[3 - axis] * up[axis] - grad.shape[3 - axis] * down[axis]
            before = pads[2 * axis]
            back += [taps.shape[1 - axis] - before - 1, spare + before - up[axis] + 1]
        if ctx.needs_input_grad[0]:
            by_x = _filter(grad, taps, down, up, back, not flip, gain)
        if ctx.needs_input_grad[1]:  # mmcv has none. Filters are rarely learned, and are small.
            units = torch.eye(taps.numel(), dtype=taps.dtype, device=taps.device)
            sums = [(grad * _filter(x, unit.view_as(taps), *ctx.options)).sum() for unit in units]
            by_taps = torch.stack(sums).view_as(taps)
        return by_x, by_taps, None, None, None, None, None


def _act_declines(
    x: Tensor, bias: Tensor | None, dim: int, act: str, alpha: float, gain: float, _: object
) -> Iterator[str]:
    yield from _unfit(x, bias)
    if act != "lrelu" or alpha < 0 or gain <= 0:
        yield "only a leaky ReLU with a positive gain and no negative slope is taken from mmcv"


@backend.kernel(
    "bias_act",
    declines=_act_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; the leaky ReLU only",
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
    wide = x.float()
    bias = wide.new_empty(0) if bias is None else bias.float()
    y: Tensor = _LeakyRelu.apply(wide, bias, None, dim, alpha, gain)  # type: ignore[no-untyped-call]
    # mmcv's clamp would hide a NaN. Backward reads `y`, and the caller may write to its result.
    return (y if clamp is None else y.clamp(-clamp, clamp)).to(x.dtype, copy=clamp is None)


class _LeakyRelu(torch.autograd.Function):
    """With `signs`, the slopes are those at that result, which makes it its own backward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, signs: Tensor | None, *options: Any) -> Any:
        (dim, alpha, gain), none = options, x.new_empty(0)
        order, result = (0, none) if signs is None else (1, signs)
        given = x.contiguous(), bias.contiguous(), none, result, none
        y = extension().bias_act(*given, order, dim, _LEAKY_RELU, alpha, gain, -1.0)
        ctx.options = options
        ctx.save_for_backward(y if signs is None else signs)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        signs, by_bias = ctx.saved_tensors[0].detach(), None
        by_x = _LeakyRelu.apply(grad, grad.new_empty(0), signs, *ctx.options)  # type: ignore[no-untyped-call]
        if ctx.needs_input_grad[1]:
            others = [axis for axis in range(grad.dim()) if axis != ctx.options[0]]
            by_bias = by_x.sum(others) if others else by_x
        return by_x, by_bias, None, None, None, None


def _filtered_declines(
    x: Tensor,
    up_taps: Tensor | None,
    down_taps: Tensor | None,
    bias: Tensor | None,
    up: int,
    down: int,
    pads: Sequence[int],
    *_: Any,
) -> Iterator[str]:
    return _unfit_to_filter(x, up, pads, up_taps, down_taps, bias)


@backend.kernel(
    "filtered_lrelu", declines=_filtered_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=LIMITS
)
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
    """From the two kernels above, as mmcv does for the sizes that its fused kernel lacks."""
    y = x.float() if bias is None else x.float() + bias.float()[:, None, None]
    y = upfirdn2d(y, up_taps, (up, up), (1, 1), pads, flip, float(up * up))
    y = bias_act(y, None, 1, "lrelu", slope, gain, clamp)
    return upfirdn2d(y, down_taps, (1, 1), (down, down), (0, 0, 0, 0), flip, 1.0).to(x.dtype)
