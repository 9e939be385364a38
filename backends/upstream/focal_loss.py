from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._corrections.focal_loss import (
    HIGHEST_LOGIT,
    LOWEST_LOGIT,
    unfit_logits,
    weighted_and_reduced,
)
from compat.backends._paired import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    extension,
    unfit,
)


def _declines(x: Tensor, *_: Any) -> Iterator[str]:
    reasons = unfit(x, made=x.numel() + len(x), on_npu="sigmoid_focal_loss_backward_npu")
    yield from list(reasons) or unfit_logits(x)


@backend.kernel(
    "sigmoid_focal_loss",
    declines=_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; logits from {LOWEST_LOGIT} to {HIGHEST_LOGIT}",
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
        # On an NPU the targets become one-hot, so the background needs a column.
        torch.nn.functional.pad(x.float(), (0, 1)) if x.device.type == "npu" else x.float(),
    )
    return weighted_and_reduced(loss[:, : x.shape[1]], target, weight, reduction).to(x.dtype)
