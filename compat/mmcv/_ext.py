"""The entries of mmcv's compiled extension that other projects call directly.

Unlike the ops, several of them write into their arguments.
"""

import torch
from torch import Tensor

from compat._base.exporting import refuse_onnx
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
    """Return `MultiScaleDeformableAttnFunction.apply` of the same arguments, without a gradient.

    The result is `[batch, queries, heads * head size]`, and `im2col_step` is ignored.
    """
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
    """Add the gradients of `ms_deform_attn_forward` to three buffers, by repeating that call.

    Args:
        value: `[batch, length, heads, head size]`.
        value_spatial_shapes: Each level's `(height, width)`, `[levels, 2]` in int32 or int64.
        value_level_start_index: Where each level starts in `value`, `[levels]` in int32 or int64.
        sampling_locations: `[batch, queries, heads, levels, points, 2]`.
        attention_weights: `[batch, queries, heads, levels, points]`.
        grad_output: The gradient of the result, `[batch, queries, heads * head size]`.
        grad_value: The buffer for `value`, in its shape. Callers pass zeros, as for the next two.
        grad_sampling_loc: The buffer for `sampling_locations`, in its shape.
        grad_attn_weight: The buffer for `attention_weights`, in its shape.
        im2col_step: Ignored.
    """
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
    """Run `nms3d` on boxes that are already sorted, and write the kept indices into `keep`.

    Args:
        boxes: `[boxes, 7]`, each `(x, y, z, dx, dy, dz, yaw)`, best first.
        keep: An integer buffer, `[boxes]`, whose start receives the indices in rising order.
        num_out: A tensor that is filled with the number of kept boxes.
        nms_overlap_thresh: A box is dropped if its IoU with an earlier, kept box, seen from above,
            is higher than this.
    """
    refuse_onnx("iou3d_nms3d_forward")
    kept = nms3d(boxes, boxes.new_zeros(len(boxes)), nms_overlap_thresh)  # Ties keep their order.
    keep[: len(kept)] = kept
    num_out.fill_(len(kept))
