from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat.backends._shared.layout import guarded, joined
from compat.backends._shared.losses.corrections import (
    HIGHEST_LOGIT,
    LOWEST_LOGIT,
    unfit_logits,
    weighted_and_reduced,
)
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

_CLASSES = 4095  # The 950's kernel overruns its buffer with a row of about 4,700.


def _declines(x: Tensor, *_: Any) -> Iterator[str]:
    yield from list(unfit_for("sigmoid_focal_loss", x, on_950=True)) or unfit_logits(x)


@backend.kernel(
    "sigmoid_focal_loss",
    declines=_declines,
    needs=mx_driving,
    limits=f"logits from {LOWEST_LOGIT} to {HIGHEST_LOGIT}; no empty tensor",
)
@on_its_device
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    target, classes = target.long().contiguous(), x.shape[1]
    if classes <= _CLASSES:
        loss = _losses(x, target, gamma, alpha)
    else:
        parts = []
        for first in range(0, classes, _CLASSES):
            logits, own = x[:, first : first + _CLASSES], target - first
            own = torch.where(own < 0, logits.shape[1], own.clamp(max=logits.shape[1]))
            parts.append(_losses(logits, own, gamma, alpha))
        loss = joined(parts, 1)
    return weighted_and_reduced(loss, target, weight, reduction).to(x.dtype)


def _losses(x: Tensor, target: Tensor, gamma: float, alpha: float) -> Tensor:
    # The vendor makes the targets one-hot, so the background needs a column.
    logits = pad(x.float(), (0, 1)).contiguous()
    loss = mx_driving[""].sigmoid_focal_loss(logits, target, gamma, alpha, None, "none")
    return guarded(loss)[:, :-1]
