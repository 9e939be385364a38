"""StyleGAN's filters, without the zeros that upsampling inserts or a copy kept for backward."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from compat._base.padding import pad
from compat._base.precision import widen
from compat._base.torch_private import autocast_off_everywhere
from compat.backends import Limit
from compat.backends._shared.modes import under_transforms, under_transforms_or_compile
from compat.backends._shared.points.pairs import chunk_length
from compat.backends._shared.recompute import recomputed
from compat.backends.portable import backend

_FILLED_MAPS = Limit("at least one channel and one pixel", lambda x: 0 not in x.shape[1:])


class _Axis(NamedTuple):
    """The upsampling, the padding or cropping at both ends, and the decimation of one axis."""

    up: int = 1
    down: int = 1
    before: int = 0
    after: int = 0

    def adjoint(self, taps: int, size: int, result_size: int) -> "_Axis":
        """Return the axis that takes a gradient back to `size` places, with flipped taps."""
        after = size * self.up - result_size * self.down + self.before - self.up + 1
        return _Axis(self.down, self.up, taps - 1 - self.before, after)

    def ends(self, taps: int) -> tuple[int, int]:
        """Return the padding for a transposed convolution, which adds `taps - 1` at each end."""
        return self.before - taps + 1, self.after - taps + self.up


@backend.kernel("upfirdn2d", declines=under_transforms_or_compile, limits=[_FILLED_MAPS])
def upfirdn2d(
    x: Tensor,
    taps: Tensor | None,
    up: Sequence[int],
    down: Sequence[int],
    pads: Sequence[int],
    flip: bool,
    gain: float,
) -> Tensor:
    """Resample by a strided or a transposed convolution, with no zeros inserted."""
    y = widen(x)
    across, along = _Axis(up[0], down[0], *pads[:2]), _Axis(up[1], down[1], *pads[2:])
    taps = y.new_ones(1, 1) if taps is None else taps.to(y.dtype)
    taps = taps if flip else taps.flip(list(range(taps.dim())))
    if taps.dim() == 1:
        y = _resampled(y, taps[None], across, _Axis())
        taps, across = taps[:, None], _Axis()
    return _resampled(y, gain * taps, across, along).to(x.dtype).contiguous()


@backend.kernel("filtered_lrelu", declines=under_transforms_or_compile, limits=[_FILLED_MAPS])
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
    """Filter and activate a few channels at a time, and do so again in backward."""

    @recomputed
    def filtered(
        maps: Tensor, shift: Tensor | None, first_taps: Tensor | None, second_taps: Tensor | None
    ) -> Tensor:
        y = widen(maps)
        y = y if shift is None else y + shift.to(y.dtype)[:, None, None]
        # A positive gain may come before a leaky ReLU, where the filter applies it for free.
        y = upfirdn2d(y, first_taps, (up, up), (1, 1), pads, flip, up * up * gain)
        y = functional.leaky_relu(y, slope)
        y = y if clamp is None else y.clamp(-clamp, clamp)
        return upfirdn2d(y, second_taps, (1, 1), (down, down), (0,) * 4, flip, 1).to(maps.dtype)

    # Only a few channels exist at the upsampled size at a time.
    length = 2 * chunk_length(x.numel() // x.shape[1] * up * up, x.device)
    parts = x.split(length, 1)
    shifts = [None] * len(parts) if bias is None else bias.split(length)
    pairs = zip(parts, shifts, strict=True)
    return torch.cat([filtered(*pair, up_taps, down_taps) for pair in pairs], 1)


class _Resampled(torch.autograd.Function):
    """Runs `_correlated`, which is linear, so that its gradient needs no saved input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, across: _Axis, along: _Axis) -> Tensor:
        y = _correlated(x, taps, across, along)
        ctx.save_for_backward(taps.flip(0, 1))
        ctx.across = across.adjoint(taps.shape[1], x.shape[3], y.shape[3])
        ctx.along = along.adjoint(taps.shape[0], x.shape[2], y.shape[2])
        return y.detach()  # Autograd would refuse to change a view in place.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (flipped,) = ctx.saved_tensors
        with autocast_off_everywhere():
            return _correlated(grad, flipped, ctx.across, ctx.along), None, None, None


def _resampled(x: Tensor, taps: Tensor, across: _Axis, along: _Axis) -> Tensor:
    # `torch.func` can still come by in backward, when `filtered_lrelu` runs again.
    if taps.requires_grad or any(under_transforms()):
        return _correlated(x, taps, across, along)
    result: Tensor = _Resampled.apply(x, taps, across, along)  # type: ignore[no-untyped-call]
    return result


def _correlated(x: Tensor, taps: Tensor, across: _Axis, along: _Axis) -> Tensor:
    channels, (height, width) = x.shape[1], taps.shape
    if across.up == along.up == 1:
        padded = _padded(x, across.before, across.after, along.before, along.after)
        weight, stride = taps.repeat(channels, 1, 1, 1), (along.down, across.down)
        return functional.conv2d(padded, weight, stride=stride, groups=channels)
    weight, stride = taps.flip(0, 1).repeat(channels, 1, 1, 1), (along.up, across.up)
    y = functional.conv_transpose2d(x, weight, stride=stride, groups=channels)
    y = _padded(y, *across.ends(width), *along.ends(height))
    return y if along.down == across.down == 1 else y[..., :: along.down, :: across.down]


def _padded(x: Tensor, *sides: int) -> Tensor:
    """Pad, and then crop where a side is negative, since a crop may reach into the zeros."""
    if max(sides) > 0:
        x = pad(x, [max(side, 0) for side in sides])
    left, right, top, bottom = (max(-side, 0) for side in sides)
    return x.narrow(2, top, x.shape[2] - top - bottom).narrow(3, left, x.shape[3] - left - right)
