"""Overlaps of upright, rotated and 3D boxes, of quadrilaterals, and of convex hulls."""

import torch
from torch import Tensor

from compat.backends._shared.boxes import shapes
from compat.backends._shared.boxes.polygons import convex_hull, signed_area
from compat.backends._shared.points.pairs import widen_both
from compat.backends.reference import backend


def _in_parts(first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
    return tuple(first.split(max(1, shapes.pairs_at_once(first.device) // max(1, len(second)))))


def _overlaps(
    shape: shapes.Shape, first: Tensor, second: Tensor, mode: str, aligned: bool
) -> Tensor:
    a, b = widen_both(first, second)
    if aligned:
        return shapes.paired_overlaps(shape, a, b, mode).to(first.dtype)
    parts = [shapes.all_overlaps(shape, part, b, mode).to(first.dtype) for part in _in_parts(a, b)]
    return torch.cat(parts)


@backend.kernel("box_iou")
def box_iou(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    a, b = widen_both(first, second)
    parts = (a,) if aligned else _in_parts(a[:, None], b)
    return torch.cat([shapes.upright_overlaps(p, b, mode, offset).to(first.dtype) for p in parts])


@backend.kernel("box_iou_rotated")
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    return _overlaps(shapes.ROTATED, first, second, mode, aligned)


@backend.kernel("box_iou_3d")
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    return _overlaps(shapes.CUBOID, first, second, "iou", aligned)


@backend.kernel("box_iou_quadri")
def box_iou_quadri(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    return _overlaps(shapes.QUADRILATERAL, first, second, mode, aligned)


def _hulls(pointsets: Tensor) -> Tensor:
    hulls = convex_hull(shapes.corners_of(pointsets)).flatten(1)
    return hulls.masked_fill(~pointsets.isfinite().all(1, keepdim=True), torch.nan)


@backend.kernel("convex_iou")
def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    points, corners = widen_both(pointsets, polygons)
    return _overlaps(shapes.HULL, _hulls(points), corners, "iou", False).to(pointsets.dtype)


def _giou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    hulls = _hulls(pointsets)
    shared = shapes.paired_overlaps(shapes.HULL, hulls, polygons, "intersection")
    union = shapes.HULL.size(hulls) + shapes.HULL.size(polygons) - shared
    around = signed_area(convex_hull(shapes.corners_of(torch.cat([pointsets, polygons], 1))))
    iou = shared / union.masked_fill(union <= 0, 1)
    return iou - (around - union) / around.masked_fill(around <= 0, 1)


@backend.kernel("convex_giou")
def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    points, corners = widen_both(pointsets, polygons)
    # The gradient is a result, so it is needed even where the caller has turned autograd off.
    with torch.inference_mode(False), torch.enable_grad():
        leaf = points.detach().clone().requires_grad_()
        giou = _giou(leaf, corners.detach().clone())
        (gradient,) = torch.autograd.grad(giou.sum(), leaf)
    tracked = torch.is_grad_enabled() and (points.requires_grad or corners.requires_grad)
    giou = _giou(points, corners) if tracked else giou.detach()
    return giou.to(pointsets.dtype), gradient.to(pointsets.dtype)
