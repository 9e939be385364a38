"""The sigmoid focal loss by mmcv, on a GPU or an NPU."""

from typing import Any

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.losses.corrections import (
    HIGHEST_LOGIT,
    LOGITS_IN_RANGE,
    LOWEST_LOGIT,
    logits_are_in_range,
    weighted_and_reduced,
)
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._mmcv import new_result
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu


def _logits_are_in_range(x: Tensor) -> bool:
    if not on_a_gpu(x):
        return logits_are_in_range(x)
    # mmcv's own kernel waits next. One pass finds that nearly every call is in range.
    lowest, highest = torch.stack([*x.detach().aminmax()]).tolist()
    return bool(LOWEST_LOGIT <= lowest <= highest <= HIGHEST_LOGIT)


@mmcv_kernel(
    "sigmoid_focal_loss",
    casts="weight",
    on_npu="sigmoid_focal_loss_backward_npu",
    values_made=lambda x: x.numel() + len(x),
    limits=[Limit(LOGITS_IN_RANGE, _logits_are_in_range)],
    **after_triton(),
)
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    target = target.long().contiguous()

    def filled_by(entry: Any, logits: Tensor) -> Tensor:
        result = new_result(logits, logits.shape)
        entry(logits, target, logits.new_empty(0), result, gamma=gamma, alpha=alpha)
        return result

    def forward(logits: Tensor) -> Tensor:
        loss = filled_by(mmcv_extension.sigmoid_focal_loss_forward, logits)
        return weighted_and_reduced(loss, target, None, reduction) if reduces_at_once else loss

    def backward(grad: Tensor, logits: Tensor) -> list[Tensor]:
        if reduces_at_once and reduction == "mean":
            grad = grad / len(logits)
        return [filled_by(mmcv_extension.sigmoid_focal_loss_backward, logits).mul_(grad)]

    # Then a scalar's gradient is not spread over a tensor of the logits' size.
    reduces_at_once = weight is None and x.device.type != "npu"
    if reduces_at_once:
        return differentiable(forward, backward, x.float()).to(x.dtype)
    # On an NPU the targets become one-hot, so the background needs a column.
    logits = torch.nn.functional.pad(x.float(), (0, 1)) if x.device.type == "npu" else x.float()
    loss = differentiable(forward, backward, logits)
    return weighted_and_reduced(loss[:, : x.shape[1]], target, weight, reduction).to(x.dtype)
