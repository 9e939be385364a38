from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from compat.backends._corrections.focal_loss import (
    HIGHEST_LOGIT,
    LOWEST_LOGIT,
    unfit_logits,
    weighted_and_reduced,
)
from compat.backends._layout import guarded
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device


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
    # The vendor makes the targets one-hot, so the background needs a column.
    logits, target = pad(x.float(), (0, 1)).contiguous(), target.long().contiguous()
    loss = mx_driving[""].sigmoid_focal_loss(logits, target, gamma, alpha, None, "none")
    return weighted_and_reduced(guarded(loss)[:, :-1], target, weight, reduction).to(x.dtype)
