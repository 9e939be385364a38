"""Deformable attention by mmcv, on a GPU or an NPU."""

from typing import Any

import torch
from torch import Tensor

from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends import Limit
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._giving_way import in_16_bits_after_triton
from compat.backends.upstream._mmcv_kernel import built_with, declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension

# What an NPU's kernel takes. The depth is the number of channels in a head.
_LEAST_HEADS, _MOST_HEADS = 4, 8
_LEAST_DEPTH, _MOST_DEPTH = 32, 256
_LEAST_POINTS, _MOST_POINTS = 4, 8


def _output_values(value: Tensor, weights: Tensor) -> int:
    batch, _, heads, depth = value.shape
    return batch * weights.shape[1] * heads * depth


def _fits_an_npu(value: Tensor, weights: Tensor) -> bool:
    heads, depth, points = value.shape[2], value.shape[3], weights.shape[4]
    fits = heads <= _MOST_HEADS and depth <= _MOST_DEPTH and points <= _MOST_POINTS
    return fits or value.device.type != "npu"


@mmcv_kernel(
    "deformable_attention",
    on_npu="ms_deform_attn_backward_npu",
    declines=declines_if_deterministic,
    dtypes=None,
    values_made=_output_values,
    limits=[Limit("up to 8 heads of 256 channels, and 8 points, on an NPU", _fits_an_npu)],
    **in_16_bits_after_triton(),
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
    """Attend with zeros added, up to the least sizes that the NPU's kernel takes."""
    heads, depth = value.shape[2:]
    more_heads, more_points = max(_LEAST_HEADS - heads, 0), max(_LEAST_POINTS - weights.shape[4], 0)
    value = pad(value, (0, max(_LEAST_DEPTH - depth, 0), 0, more_heads))
    more = 0, more_points, 0, 0, 0, more_heads
    locations = pad(locations.nan_to_num(-2, -2, -2), (0, 0, *more), value=-2)
    output = _attend(value, shapes.int(), starts.int(), locations, pad(weights, more))
    return torch.unflatten(output, 2, value.shape[2:])[:, :, :heads, :depth].flatten(2).contiguous()


def _attend(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    tables = shapes.contiguous(), starts.contiguous()
    step = len(value)  # `im2col_step` must divide the batch, so it is the batch.

    def forward(value: Tensor, locations: Tensor, weights: Tensor) -> Any:
        return mmcv_extension.ms_deform_attn_forward(
            value, *tables, locations, weights, im2col_step=step
        )

    def backward(grad: Tensor, value: Tensor, locations: Tensor, weights: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(tensor) for tensor in (value, locations, weights)]
        mmcv_extension.ms_deform_attn_backward(
            value, *tables, locations, weights, grad, *grads, im2col_step=step
        )
        grad_value, grad_locations, grad_weights = grads
        if grad.device.type == "npu" and not built_with("aclnnMultiScaleDeformableAttentionGrad"):
            # An older build leaves all the x of a level's points before their y.
            grad_locations = grad_locations.view(*locations.shape[:4], 2, -1).mT
        return [grad_value, grad_locations, grad_weights]

    return differentiable(forward, backward, value, locations, weights)
