"""Pools points' features into the voxels of boxes, for OpenPCDet and for mmdet3d's copy of it."""

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from compat._extensions.openpcdet._buffers import check_buffer, fill
from compat._ops._checks.tensors import check_shape
from compat._ops.points.box_pool import roiaware_pool3d

# The caller keeps `argmax` for the backward pass and never reads it, so it names that call's graph.
_graphs = WeakTensorKeyDictionary()


def pool(
    rois: Tensor,
    points: Tensor,
    features: Tensor,
    argmax: Tensor,
    members: Tensor,
    pooled: Tensor,
    method: int,
) -> int:
    """Do as `roiaware_pool3d_cuda.forward` does, for RoIs whose z is at the bottom."""
    check_shape("members", members, "rois", "x", "y", "z", "points")
    *size, limit = map(int, members.shape[1:])
    leaf = features.detach().requires_grad_()
    with torch.enable_grad():
        mode = "mean" if method else "max"
        result = roiaware_pool3d(rois, points, leaf, size, limit, mode)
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
