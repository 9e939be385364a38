from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.precision import widen
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import LIMITS, built_with, unfit, unfit_atomic_sums
from compat.backends.upstream._mmcv_launch import extension

# On an NPU: the least and the most heads, channels in a head, and points.
_HEADS, _DEPTH, _POINTS = (4, 8), (32, 256), (4, 8)


def _declines(value: Tensor, *others: Tensor) -> Iterator[str]:
    batch, _, heads, depth = value.shape
    made = batch * others[-1].shape[1] * heads * depth
    yield from unfit(value, *others, made=made, on_npu="ms_deform_attn_backward_npu", float64=True)
    yield from unfit_atomic_sums()
    too_large = heads > _HEADS[1] or depth > _DEPTH[1] or others[-1].shape[4] > _POINTS[1]
    if value.device.type == "npu" and too_large:
        yield "on an NPU mmcv takes 8 heads of 256 channels, and 8 points"


@backend.kernel(
    "deformable_attention",
    declines=_declines,
    needs=mmcv,
    limits=f"{LIMITS}; on an NPU, 8 heads of 256 channels, and 8 points",
)
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    # In 16 bits mmcv would round the locations, and every partial sum.
    wide = widen(value)
    attend = _attend_on_an_npu if value.device.type == "npu" else _attend
    tables = shapes.long(), starts.long()
    return attend(wide, *tables, locations.to(wide.dtype), weights.to(wide.dtype)).to(value.dtype)


def _attend_on_an_npu(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Zeros make up the least sizes that the kernel takes."""
    heads, depth = value.shape[2:]
    more_heads, more_points = max(_HEADS[0] - heads, 0), max(_POINTS[0] - weights.shape[4], 0)
    value = pad(value, (0, max(_DEPTH[0] - depth, 0), 0, more_heads))
    more = 0, more_points, 0, 0, 0, more_heads
    locations = pad(locations.nan_to_num(-2, -2, -2), (0, 0, *more), value=-2)
    output = _attend(value, shapes.int(), starts.int(), locations, pad(weights, more))
    return torch.unflatten(output, 2, value.shape[2:])[:, :, :heads, :depth].flatten(2).contiguous()


def _attend(value: Tensor, shapes: Tensor, starts: Tensor, *samples: Tensor) -> Tensor:
    """`im2col_step` must divide the batch, so it is the batch."""
    tables, step = (shapes.contiguous(), starts.contiguous()), len(value)

    def forward(value: Tensor, *samples: Tensor) -> Any:
        return extension.ms_deform_attn_forward(value, *tables, *samples, im2col_step=step)

    def backward(grad: Tensor, value: Tensor, *samples: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(tensor) for tensor in (value, *samples)]
        extension.ms_deform_attn_backward(value, *tables, *samples, grad, *grads, im2col_step=step)
        if grad.device.type == "npu" and not built_with("aclnnMultiScaleDeformableAttentionGrad"):
            # An older build leaves all the x of a level's points before their y.
            grads[1] = grads[1].view(*grads[1].shape[:4], 2, -1).mT
        return grads

    return differentiable(forward, backward, value, *samples)
