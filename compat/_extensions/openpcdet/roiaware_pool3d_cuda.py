"""OpenPCDet's tests of points in 3D boxes, and its pooling of their features into voxels."""

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from compat._extensions.openpcdet._boxes import CPU_MARGIN, GPU_MARGIN, from_the_bottom
from compat._extensions.openpcdet._buffers import check_buffer, fill
from compat._ops._checks.tensors import check_shape
from compat._ops.points.box_pool import roiaware_pool3d
from compat._ops.points.in_boxes import points_in_boxes_all, points_in_boxes_part

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]

# The caller keeps `argmax` for the backward pass and never reads it, so it names that call's graph.
_graphs = WeakTensorKeyDictionary()


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, first_box: Tensor) -> int:
    """Fill `first_box` with the first box that holds each point, or with -1, and return 1.

    `boxes` is `[batch, boxes, 7]`, `points` `[batch, points, 3]` and `first_box` `[batch, points]`.
    """
    fill(first_box=(first_box, points_in_boxes_part(points, from_the_bottom(boxes, GPU_MARGIN))))
    return 1


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, flags: Tensor) -> int:
    """Fill `flags`, `[boxes, points]`, with 1 where a box holds a point, else 0, and return 1."""
    inside = points_in_boxes_all(points[None], from_the_bottom(boxes, CPU_MARGIN)[None])
    fill(flags=(flags, inside[0].T))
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
    check_shape("members", members, "rois", "x", "y", "z", "points")
    *size, limit = members.shape[1:]
    leaf = features.detach().requires_grad_()
    with torch.enable_grad():
        mode = "mean" if method else "max"
        result = roiaware_pool3d(from_the_bottom(rois), points, leaf, size, limit, mode)
    fill(pooled=(pooled, result))
    _graphs[argmax] = result, leaf
    return 1


def backward(members: Tensor, argmax: Tensor, grad: Tensor, total: Tensor, method: int) -> int:
    """Add to `total` the features' gradient for the `forward` that took `argmax`, and return 1."""
    if argmax not in _graphs:
        raise ValueError("argmax must be the very tensor that forward was given")
    result, leaf = _graphs[argmax]
    check_shape("grad", grad, *result.shape)
    check_buffer("total", total, leaf, *leaf.shape)
    total.add_(torch.autograd.grad(result, leaf, grad, retain_graph=True)[0])
    return 1
