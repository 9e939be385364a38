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


def _on_the_ground(boxes: Tensor, margin: float = 0) -> Tensor:
    x, y, z, dx, dy, dz, yaw = boxes.detach()[..., :7].unbind(-1)
    return torch.stack([x, y, z - dz / 2, dx + 2 * margin, dy + 2 * margin, dz, yaw], -1)


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, first_box: Tensor) -> int:
    first_box.copy_(points_in_boxes_part(points, _on_the_ground(boxes, _GPU_MARGIN)))
    return 1


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, flags: Tensor) -> int:
    flags.copy_(points_in_boxes_all(points[None], _on_the_ground(boxes, _CPU_MARGIN)[None])[0].T)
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
    *size, limit = members.shape[1:]
    leaf = features.detach().requires_grad_()
    with torch.enable_grad():
        mode = "mean" if method else "max"
        result = roiaware_pool3d(_on_the_ground(rois), points, leaf, size, limit, mode)
    _graphs[argmax] = result, leaf
    pooled.copy_(result.detach())
    return 1


def backward(members: Tensor, argmax: Tensor, grad: Tensor, total: Tensor, method: int) -> int:
    result, leaf = _graphs[argmax]
    total.add_(torch.autograd.grad(result, leaf, grad, retain_graph=True)[0])
    return 1
