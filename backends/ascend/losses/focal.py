"""The sigmoid focal loss by mx_driving, with the classes cut to fit."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat.backends import Limit
from compat.backends._shared.layout import joined
from compat.backends._shared.losses.corrections import (
    LOGITS_IN_RANGE,
    logits_are_in_range,
    weighted_and_reduced,
)
from compat.backends._shared.vendor_autograd import with_safe_gradient
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_MOST_CLASSES = 4095  # The 950's kernel overruns its buffer with a row of about 4,700.


@backend.kernel(
    "sigmoid_focal_loss",
    needs=mx_driving,
    declines=declines_without("sigmoid_focal_loss", check_950=False),
    limits=[RECENT_CHIP, NO_EMPTY_TENSOR, Limit(LOGITS_IN_RANGE, logits_are_in_range)],
)
@on_its_device
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    target, classes = target.long().contiguous(), x.shape[1]
    if classes <= _MOST_CLASSES:
        loss = _losses(x, target, gamma, alpha)
    else:
        parts = []
        for first in range(0, classes, _MOST_CLASSES):
            logits, own = x[:, first : first + _MOST_CLASSES], target - first
            own = torch.where(own < 0, logits.shape[1], own.clamp(max=logits.shape[1]))
            parts.append(_losses(logits, own, gamma, alpha))
        loss = joined(parts, 1)
    return weighted_and_reduced(loss, target, weight, reduction).to(x.dtype)


def _losses(x: Tensor, target: Tensor, gamma: float, alpha: float) -> Tensor:
    """Return the loss of each logit, without weights, from one call."""
    # The vendor makes the targets one-hot, so the background needs a column.
    logits = pad(x.float(), (0, 1)).contiguous()
    loss = mx_driving[""].sigmoid_focal_loss(logits, target, gamma, alpha, None, "none")
    return with_safe_gradient(loss)[:, :-1]
