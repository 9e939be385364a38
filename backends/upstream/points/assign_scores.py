"""PAConv's scored offsets by mmcv."""

import torch
from torch import Tensor

from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension


@mmcv_kernel(
    "assign_score_withk", values_made=lambda points, indices: indices.numel() * points.shape[3]
)
def assign_score_withk(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    batch, count, kernels, channels = points.shape
    _, groups, size = indices.shape
    sizes = {"B": batch, "N0": count, "N1": groups, "M": kernels, "K": size, "O": channels}
    indices = indices.long().contiguous()

    def forward(points: Tensor, centres: Tensor, scores: Tensor) -> Tensor:
        output = points.new_zeros(batch, channels, groups, size)
        mmcv_extension.assign_score_withk_forward(
            points, centres, scores, indices, output, **sizes, aggregate=0
        )
        return output

    def backward(grad: Tensor, points: Tensor, centres: Tensor, scores: Tensor) -> list[Tensor]:
        inputs = points, centres, scores
        grads = [torch.zeros_like(tensor) for tensor in inputs]
        mmcv_extension.assign_score_withk_backward(
            grad, *inputs, indices, *grads, **sizes, aggregate=0
        )
        return grads

    inputs = points.float(), centres.float(), scores.float()
    return differentiable(forward, backward, *inputs).to(points.dtype)
