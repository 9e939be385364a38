"""Focal loss, over a sigmoid for each class or one softmax.

The logits `x` are `[rows, classes]`, and `target` has an integer class for each row. `weight` is
`[classes]` or `None`, and scales a row's loss by its target's entry. `reduction` is "none", "sum",
or "mean", which divides the sum by the number of rows. The result has `x`'s dtype.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.deferred_checks import defers
from compat._base.fault_messages import bad_target
from compat._ops._checks.settings import check_choice, check_or_clamp_indices
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat.dispatch import Draw, Form, Op, Samples


def _samples(background: bool) -> Samples:
    extra_targets = 1 if background else 0

    def weighted(draw: Draw) -> tuple[Any, ...]:
        logits = draw.floats(4 * draw.raw_normal(5, 9)).T
        weight = draw.floats(draw.raw_normal(5).abs())
        return logits, draw.integers(7 + extra_targets, 9) - 2, 1.5, 0.4, weight, "none"

    return {
        "mean": lambda draw: (
            draw.normal(7, 37),
            draw.integers(37 + extra_targets, 7),
            2.0,
            0.25,
            None,
            "mean",
        ),
        "empty": lambda draw: (draw.normal(0, 5), draw.integers(5, 0), 2.0, 0.25, None, "sum"),
        "weighted": weighted,
    }


_sigmoid = Op[Tensor](
    "sigmoid_focal_loss", Form("x[rows Classes] target[rows] -> [rows Classes]", cut="rows")
)
_softmax = Op[Tensor](
    "softmax_focal_loss", Form("x[rows Classes] target[rows] -> [rows]", cut="rows")
)


@_sigmoid.define(_samples(background=True))
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    """Return the focal loss of each logit, which is `[rows, classes]` unless it is reduced.

    With p the probability of the right answer, it is `-(1 - p)**gamma * log(p)`, times `alpha` for
    the target's class and `1 - alpha` for the others. The target one past the last class is the
    background, whose weight is 1, and so is any negative one.
    """
    _check(x, target, gamma, weight, reduction)
    args = x, target, float(gamma), float(alpha), weight, reduction
    if defers(target) and x.numel() > 0:
        return _sigmoid.dispatch(*args, guard=_guard_targets)
    return _guard_targets(_sigmoid.dispatch, *args)


def _guard_targets(run: Callable[..., Tensor], x: Tensor, target: Tensor, *others: Any) -> Tensor:
    """Run the sigmoid loss on targets that are each a class or the background."""
    background, fault = x.shape[1], bad_target(_sigmoid.name)
    target = target.masked_fill(target < 0, background)
    target, strays = check_or_clamp_indices(target, "target", 0, background, fault)
    return _nan_at_strays(run(x, target, *others), strays)


@_softmax.define(_samples(background=False))
def softmax_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    """Return the focal loss of each row, which is `[rows]` unless it is reduced.

    With p the target's probability, it is `-alpha * (1 - p)**gamma * log(p)`. It is 0 where the
    target is negative.
    """
    _check(x, target, gamma, weight, reduction)
    if x.shape[1] == 0:
        raise ValueError("input must have at least one class")
    last, fault = x.shape[1] - 1, bad_target(_softmax.name)
    target, strays = check_or_clamp_indices(target.clamp(min=-1), "target", -1, last, fault)
    loss = _softmax.dispatch(x, target, float(gamma), float(alpha), weight, reduction)
    return _nan_at_strays(loss, strays)


def _nan_at_strays(loss: Tensor, strays: Tensor | None) -> Tensor:
    """Return `loss` with NaN, and no gradient, wherever a stray target had a part in it."""
    if strays is None:
        return loss
    if loss.dim() == 0:
        strays = strays.any()
    elif loss.dim() == 2:
        strays = strays[:, None]
    return torch.where(strays, torch.nan, loss)


def _check(x: Tensor, target: Tensor, gamma: float, weight: Tensor | None, reduction: str) -> None:
    check_floats("input", x, "rows", "classes")
    check_integer("target", target)
    check_shape("target", target, x.shape[0])
    if weight is not None:
        check_floats("weight", weight, x.shape[1])
    if not gamma >= 0:
        raise ValueError(f"gamma must be 0 or more, not {gamma}")
    check_choice("reduction", reduction, ("none", "mean", "sum"))
    check_same_device(input=x, target=target, weight=weight)
