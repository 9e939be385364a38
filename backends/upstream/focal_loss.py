from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    differentiable,
    extension,
    unfit,
)

# mmcv takes the logarithms of sigmoid(x) and 1 - sigmoid(x), which lose their digits beyond these.
_LOWEST, _HIGHEST = -80, 12


def _declines(x: Tensor, *_: Any) -> Iterator[str]:
    reasons = list(unfit(x))
    # This waits for the device, as the check of the targets has.
    if not reasons and not ((x >= _LOWEST) & (x <= _HIGHEST)).all():
        reasons.append(f"mmcv is inexact for logits outside [{_LOWEST}, {_HIGHEST}]")
    yield from reasons


@backend.kernel(
    "sigmoid_focal_loss",
    declines=_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; logits from {_LOWEST} to {_HIGHEST}",
)
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    target = target.long().contiguous()

    def filled_by(entry: Any, logits: Tensor) -> Tensor:
        result = torch.zeros_like(logits)
        entry(logits, target, logits.new_empty(0), result, gamma=gamma, alpha=alpha)
        return result

    loss = differentiable(
        lambda logits: filled_by(extension().sigmoid_focal_loss_forward, logits),
        lambda grad, logits: [grad * filled_by(extension().sigmoid_focal_loss_backward, logits)],
        x.float(),
    )
    if weight is not None:  # For the background, mmcv would read past the weights' end.
        weights = torch.nn.functional.pad(weight.float(), (0, 1), value=1)
        loss = loss * weights.index_select(0, target)[:, None]
    if reduction != "none":
        loss = loss.sum() / (len(x) if reduction == "mean" else 1)
    return loss.to(x.dtype)
