"""OpenPCDet's tests of points in 3D boxes, and its pooling of their features into voxels."""

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from compat._ops.points.box_pool import roiaware_pool3d
from compat._ops.points.in_boxes import points_in_boxes_all, points_in_boxes_part

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]

# OpenPCDet widens a box's sides by these, in its GPU and in its CPU code.
_GPU_MARGIN, _CPU_MARGIN = 1e-5, 1e-2
# The caller keeps `argmax` for the backward pass and never reads it, so it names that call's graph.
_graphs = WeakTensorKeyDictionary()


def _from_the_bottom(boxes: Tensor, margin: float = 0) -> Tensor:
    """Return boxes as our ops take them, with z at the bottom, and `margin` added on each side."""
    x, y, z, dx, dy, dz, yaw = boxes.detach()[..., :7].unbind(-1)
    return torch.stack([x, y, z - dz / 2, dx + 2 * margin, dy + 2 * margin, dz, yaw], -1)


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, first_box: Tensor) -> int:
    """Fill `first_box` with the first box that holds each point, or with -1, and return 1.

    `boxes` is `[batch, boxes, 7]`, `points` `[batch, points, 3]` and `first_box` `[batch, points]`.
    """
    first_box.copy_(points_in_boxes_part(points, _from_the_bottom(boxes, _GPU_MARGIN)))
    return 1


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, flags: Tensor) -> int:
    """Fill `flags`, `[boxes, points]`, with 1 where a box holds a point, else 0, and return 1."""
    flags.copy_(points_in_boxes_all(points[None], _from_the_bottom(boxes, _CPU_MARGIN)[None])[0].T)
    return 1


def forward(
    rois: Tensor,
    points: Tensor,
    features: Tensor,
    argmax: Tensor,
    members: Tensor,
    pooled: Tensor,
    method: int,
) -> int:
    """Fill `pooled` with the features of the points in each voxel of each RoI, and return 1.

    Args:
        rois: `[rois, 7]`.
        points: `[points, 3]`.
        features: `[points, channels]`.
        argmax: The tensor by which `backward` finds this call. It is not written.
        members: `[rois, x, y, z, most points of a voxel]`. Only its shape is read.
        pooled: `[rois, x, y, z, channels]`.
        method: 0 for the maximum, and 1 for the mean.
    """
    *size, limit = members.shape[1:]
    leaf = features.detach().requires_grad_()
    with torch.enable_grad():
        mode = "mean" if method else "max"
        result = roiaware_pool3d(_from_the_bottom(rois), points, leaf, size, limit, mode)
    _graphs[argmax] = result, leaf
    pooled.copy_(result.detach())
    return 1


def backward(members: Tensor, argmax: Tensor, grad: Tensor, total: Tensor, method: int) -> int:
    """Add to `total` the features' gradient for the `forward` that took `argmax`, and return 1."""
    result, leaf = _graphs[argmax]
    total.add_(torch.autograd.grad(result, leaf, grad, retain_graph=True)[0])
    return 1
