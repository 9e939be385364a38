"""The steps of Adam and SGD, which work in float32 whatever the tensors are stored in."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from compat._base.precision import widen
from compat._ops.fp8 import CurrentScaling, Quantized, dequantize

# After so many steps, the correction of Adam's bias is 1.
_ENDLESS = 1e9
_FP8 = torch.float8_e4m3fn


class AdamRule(NamedTuple):
    """The settings of one step. `step` counts from 1, and is `None` for no correction of bias."""

    lr: float | Tensor
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    decoupled: bool
    step: int | Tensor | None


def adam_step(
    rule: AdamRule,
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
) -> None:
    """Update the weights and their moments in place. All are float32, and on one device."""
    device = weights[0].device
    tensors = [list(each) for each in (weights, gradients, means, squares)]
    is_dense = all(tensor.is_contiguous() for each in tensors for tensor in each)
    fused = is_dense and device.type in ("cpu", "cuda")
    done = _ENDLESS if rule.step is None else rule.step - 1
    # torch's functions keep a count for each weight, which only the fused ones want on the device.
    counts = torch.zeros(len(weights), dtype=torch.float32, device=device if fused else "cpu")
    counts += done if fused else float(done)
    update: Callable[..., None] = adamw if rule.decoupled else adam
    update(
        *tensors,
        [],
        list(counts.unbind()),
        foreach=not fused,
        fused=fused,
        amsgrad=False,
        beta1=rule.betas[0],
        beta2=rule.betas[1],
        lr=rule.lr if fused and device.type == "cuda" else float(rule.lr),
        weight_decay=rule.weight_decay,
        eps=rule.eps,
        maximize=False,
    )


class SgdRule(NamedTuple):
    """The settings of one step."""

    lr: float
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool
    decays_after_momentum: bool


def sgd_step(rule: SgdRule, weight: Tensor, gradient: Tensor, kept: Tensor, is_first: bool) -> None:
    """Update a weight and its `kept` momentum in place. The first step keeps the whole gradient."""
    wide, change = widen(weight), widen(gradient)
    if rule.weight_decay and not rule.decays_after_momentum:
        change = change.add(wide, alpha=rule.weight_decay)
    if rule.momentum:
        velocity = change
        if not is_first:
            velocity = (widen(kept) * rule.momentum).add_(change, alpha=1 - rule.dampening)
        kept.copy_(velocity)
        change = change.add(velocity, alpha=rule.momentum) if rule.nesterov else velocity
    if rule.weight_decay and rule.decays_after_momentum:
        change = change.add(wide, alpha=rule.weight_decay)
    weight.copy_(wide.add_(change, alpha=-rule.lr))


def store_scaled(values: Tensor, stored: Tensor) -> Tensor | None:
    """Write float32 values into `stored`, and return the scale that reading them takes, if any.

    float16, and uint8 that stands for FP8, are scaled so that the largest value fills their range.
    """
    if stored.dtype not in (torch.float16, torch.uint8) or not values.numel():
        stored.copy_(values)
        return None
    if stored.dtype == torch.uint8:
        quantized = CurrentScaling(_FP8).quantize(values.reshape(1, -1))
        stored.copy_(quantized.data.view(stored.shape))
        return quantized.scale
    scale = (torch.finfo(torch.float16).max / 2 / values.abs().max()).nan_to_num(1, posinf=1)
    stored.copy_(values * scale)
    return scale


def read_scaled(stored: Tensor, scale: Tensor | None) -> Tensor:
    """Return what `store_scaled` wrote, in float32. A float32 tensor is returned itself."""
    if scale is None:
        return stored.float()
    if stored.dtype == torch.uint8:
        return dequantize(Quantized(stored.reshape(1, -1), scale, _FP8)).view(stored.shape)
    return stored.float() / scale


def join_remainder(rounded: Tensor, remainder: Tensor) -> Tensor:
    """Return the float32 values that `split_remainder` took apart."""
    return (rounded.float().view(torch.int32) + remainder.int()).view(torch.float32)


def split_remainder(values: Tensor, rounded: Tensor, remainder: Tensor) -> None:
    """Write float32 values as the nearest bfloat16, and the int16 by which their bits differ."""
    bits = values.view(torch.int32)
    high = (bits + 0x8000) & -0x10000
    rounded.copy_(high.view(torch.float32))
    remainder.copy_(bits - high)
