"""mmcv's kernel that upsamples, applies a leaky ReLU and downsamples in one pass."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from compat.backends.upstream._mmcv_launch import mmcv_extension

_SEPARABLE, _FULL = 1, 2  # A filter's number of axes.
# The factor and kind of the upsampling, then of the downsampling. Backward swaps the two.
_KINDS = {
    ((1, _FULL), (1, _FULL)),
    ((2, _SEPARABLE), (1, _FULL)),
    ((2, _SEPARABLE), (2, _SEPARABLE)),
    ((2, _SEPARABLE), (2, _FULL)),
    ((4, _SEPARABLE), (2, _SEPARABLE)),
    ((4, _SEPARABLE), (2, _FULL)),
}
_MOST_TAPS = {1: 1, 2: 16, 4: 32}  # Along an axis, by factor.


@dataclass(frozen=True)
class FusedFilter:
    """One call of mmcv's `filtered_lrelu`, with its settings.

    In backward, `signs` says which slope each upsampled value took.
    """

    up_taps: Tensor
    down_taps: Tensor
    up: int
    down: int
    pads: tuple[int, ...]
    gain: float
    slope: float
    clamp: float | None
    flip: bool
    signs: Tensor | None = None
    signs_origin: tuple[int, int] = (0, 0)

    def has_kernel(self) -> bool:
        """Tell whether mmcv has a kernel for these filters. It has none for learned ones."""
        stages = (self.up, self.up_taps), (self.down, self.down_taps)
        if torch.is_grad_enabled() and any(taps.requires_grad for _, taps in stages):
            return False
        first, second = ((factor, taps.dim()) for factor, taps in stages)
        is_listed = (first, second) in _KINDS or (second, first) in _KINDS
        return is_listed and all(max(taps.shape) <= _MOST_TAPS[factor] for factor, taps in stages)

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        bias = x.new_zeros(x.shape[1]) if bias is None else bias
        result: Tensor = _Fused.apply(x, bias, self)  # type: ignore[no-untyped-call]
        return result

    def transposed(self, given: torch.Size, made: torch.Size, signs: Tensor) -> "FusedFilter":
        """Return the filter that takes a gradient of shape `made` back to shape `given`."""
        pads, origin = [], []
        for axis, before, start in zip((-1, -2), self.pads[::2], self.signs_origin, strict=True):
            up_span, down_span = (
                taps.shape[max(axis, -taps.dim())] - 1 for taps in (self.up_taps, self.down_taps)
            )
            spare = given[axis] * self.up - made[axis] * self.down
            pads += [up_span + down_span - before, spare + before - self.up + 1]
            origin.append(start + before - up_span)
        return replace(
            self,
            up_taps=self.down_taps,
            down_taps=self.up_taps,
            up=self.down,
            down=self.up,
            pads=tuple(pads),
            gain=self.gain * (self.up / self.down) ** 2,
            clamp=None,
            flip=not self.flip,
            signs=signs,
            signs_origin=(origin[0], origin[1]),
        )


class _Fused(torch.autograd.Function):
    """Runs a `FusedFilter`, with derivatives of any order.

    Given the signs it is linear, and its transpose is another such filter.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, call: FusedFilter) -> Any:
        # They are written in inference too, since the other variant's clamp hides a NaN.
        writes_signs = call.signs is None
        y, written, status = mmcv_extension.filtered_lrelu(
            x.contiguous(),
            call.up_taps.contiguous(),
            call.down_taps.contiguous(),
            bias.contiguous(),
            x.new_empty(0) if call.signs is None else call.signs,
            call.up,
            call.down,
            *call.pads,
            *call.signs_origin,
            call.gain,
            call.slope,
            math.inf if call.clamp is None else call.clamp,
            call.flip,
            writes_signs,
        )
        if status < 0:
            raise RuntimeError("this mmcv lacks the fused filtered_lrelu that its source lists")
        if any(ctx.needs_input_grad):
            ctx.call, ctx.shape = replace(call, signs=None), x.shape
            ctx.save_for_backward(written if writes_signs else call.signs)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, learns_bias, _ = ctx.needs_input_grad
        (signs,) = ctx.saved_tensors
        grad_x = ctx.call.transposed(ctx.shape, grad.shape, signs)(grad, None)
        grad_bias = grad_x.sum((0, 2, 3)) if learns_bias else None
        return grad_x, grad_bias, None
