"""One step of AdamW on a flat tensor of parameters."""

import math

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device


@torch.no_grad()
def adamw_step(
    param: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    peak: Tensor | None,
    *,
    lr: float,
    betas: tuple[float, float],
    weight_decay: float,
    eps: float,
    step: int,
) -> None:
    """Update `param`, the two moments and AMSGrad's `peak` in place. `step` counts from 1.

    All have one shape. 16-bit tensors are updated in float32, and rounded once.
    """
    check_floating("combined_param", param)
    states = {"exp_avg": mean, "exp_avg_sq": square, "max_exp_avg_sq": peak}
    for name, tensor in {"combined_grad": grad, **states}.items():
        if tensor is not None:
            check_floats(name, tensor, *param.shape)
    check_same_device(combined_param=param, combined_grad=grad, **states)
    if not step >= 1:
        raise ValueError(f"step must be at least 1, not {step}")
    slope = widen(grad)
    new_mean = betas[0] * widen(mean) + (1 - betas[0]) * slope
    spread = betas[1] * widen(square) + (1 - betas[1]) * slope.square()
    mean.copy_(new_mean)
    square.copy_(spread)
    if peak is not None:
        spread = torch.maximum(widen(peak), spread)
        peak.copy_(spread)
    scale = spread.sqrt() / math.sqrt(1 - betas[1] ** step) + eps
    decayed = widen(param) * (1 - lr * weight_decay)
    param.copy_(decayed - lr / (1 - betas[0] ** step) * new_mean / scale)
