"""The entries of mmcv's compiled extension that other projects call directly.

Unlike the ops, several of them write into their arguments.
"""

import torch
from torch import Tensor

from compat._ops.attention.deformable import deformable_attention
from compat.mmcv._ext_voxels import (
    dynamic_point_to_voxel_backward,
    dynamic_point_to_voxel_forward,
    dynamic_voxelize_forward,
    hard_voxelize_forward,
)
from compat.mmcv.ops.iou3d import nms3d

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "hard_voxelize_forward",
    "iou3d_nms3d_forward",
    "ms_deform_attn_backward",
    "ms_deform_attn_forward",
]


@torch.no_grad()
def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    tables = value_spatial_shapes, value_level_start_index
    return deformable_attention(value, *tables, sampling_locations, attention_weights)


def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> None:
    """Adds to the three gradients, which arrive as zeros. It repeats the forward pass."""
    tables = value_spatial_shapes, value_level_start_index
    leaves = [t.detach().requires_grad_() for t in (value, sampling_locations, attention_weights)]
    with torch.enable_grad():
        output = deformable_attention(leaves[0], *tables, leaves[1], leaves[2])
    grads = torch.autograd.grad(output, leaves, grad_output.reshape(output.shape))
    for total, grad in zip((grad_value, grad_sampling_loc, grad_attn_weight), grads, strict=True):
        total.add_(grad)


def iou3d_nms3d_forward(
    boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float
) -> None:
    """The boxes come best first. It fills the start of `keep`, and `num_out` with its length."""
    kept = nms3d(boxes, boxes.new_zeros(len(boxes)), nms_overlap_thresh)  # Ties keep their order.
    keep[: len(kept)] = kept
    num_out.fill_(len(kept))
