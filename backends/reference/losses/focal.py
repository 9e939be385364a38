"""The focal losses, computed in logarithms. `compat._ops.losses.focal` states each."""

import torch
from torch import Tensor
from torch.nn import functional

from compat._base.precision import widen
from compat.backends._shared.recompute import recomputed
from compat.backends.reference import backend


@backend.kernel("sigmoid_focal_loss")
@recomputed
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    """Return the focal loss of each logit, reduced. `target` is int64 in `[0, classes]`."""
    wide = widen(x)
    hit = target[:, None] == torch.arange(x.shape[1], device=x.device)
    right = torch.where(hit, wide, -wide)
    # In logarithms, because 1 - sigmoid(x) rounds to 0 from x = 17.
    loss = -functional.logsigmoid(right)
    if gamma:
        loss = loss * (gamma * functional.logsigmoid(-right)).exp()
    loss = torch.where(hit, alpha * loss, (1 - alpha) * loss)
    if weight is not None:
        with_background = functional.pad(weight.to(wide.dtype), (0, 1), value=1)
        loss = loss * with_background.index_select(0, target)[:, None]
    return _reduce(loss, reduction).to(x.dtype)


@backend.kernel("softmax_focal_loss")
@recomputed
def softmax_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    """Return the focal loss of each row, reduced. `target` is int64 in `[-1, classes)`."""
    ignored, label = target < 0, target.clamp(min=0)
    wide = widen(x).masked_fill(ignored[:, None], 0)
    log_right = wide.log_softmax(1).gather(1, label[:, None])[:, 0]
    # A power below 1 has no finite slope at 0.
    wrong = (-log_right.expm1()).clamp(min=torch.finfo(wide.dtype).tiny)
    loss = -alpha * wrong.pow(gamma) * log_right
    if weight is not None:
        loss = loss * weight.to(wide.dtype).index_select(0, label)
    return _reduce(loss.masked_fill(ignored, 0), reduction).to(x.dtype)


def _reduce(loss: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return loss
    return loss.sum() / max(loss.shape[0], 1) if reduction == "mean" else loss.sum()
