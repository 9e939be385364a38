"""The ops on quadrilaterals and on convex hulls. `compat._ops.boxes.polygons` states each."""

import math

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.boxes import shapes
from compat.backends._shared.boxes.polygons import (
    anticlockwise,
    clip,
    convex_hull,
    cross,
    signed_area,
    take,
)
from compat.backends._shared.boxes.shapes import corners_of
from compat.backends._shared.points.pairs import chunk_length, widen_both
from compat.backends.reference import backend
from compat.backends.reference.boxes._overlaps import overlaps


@backend.kernel("points_in_polygons")
def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """Return float32 flags of the quadrilaterals that hold each point."""
    corners = corners_of(widen(polygons.detach()))
    parts = []
    for part in widen(points.detach()).split(chunk_length(corners.numel(), points.device)):
        starts = corners - part[:, None, None]
        ends = starts.roll(-1, 2)
        sides, rises = cross(starts, ends), ends[..., 1] > 0
        # A ray from an inner point towards +x crosses an odd number of sides.
        crossed = ((starts[..., 1] > 0) != rises) & ((sides > 0) == rises)
        on_a_side = (sides == 0) & ((starts * ends).sum(3) <= 0)
        parts.append((crossed.sum(2) % 2 == 1) & (sides.isfinite() & ~on_a_side).all(2))
    return torch.cat(parts).float()


@backend.kernel("convex_intersection")
def convex_intersection(corners1: Tensor, corners2: Tensor) -> tuple[Tensor, Tensor]:
    """Return the area that each pair of convex quadrilaterals shares, and its outline."""
    first, second = (corners.flatten(0, 1) for corners in widen_both(corners1, corners2))
    origin = first[:, :1].detach()
    area, outline = clip(anticlockwise(first - origin), anticlockwise(second - origin))
    area = torch.where((first.isfinite() & second.isfinite()).flatten(1).all(1), area, torch.nan)
    ring, used = _closed_ring(outline)
    ring = torch.where((used & (area[:, None] > 0))[..., None], ring + origin, 0)
    shape = corners1.shape[:2]
    return area.view(shape).to(corners1.dtype), ring.view(*shape, 9, 2).to(corners1.dtype)


def _closed_ring(outline: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct corners by angle from +x, the first again, and the slots in use."""
    corners = outline.detach()
    distinct = (corners != corners.roll(1, 1)).any(2)
    count = distinct.sum(1, keepdim=True)
    centre = (corners * distinct[..., None]).sum(1) / count.clamp(min=1)
    x, y = (corners - centre[:, None]).unbind(2)
    order = torch.where(distinct, y.atan2(x).remainder(math.tau), torch.inf).argsort(1)
    slots = torch.arange(outline.shape[1] + 1, device=outline.device)
    return take(outline, order.gather(1, torch.where(slots < count, slots, 0))), slots <= count


@backend.kernel("min_area_polygons")
def min_area_polygons(pointsets: Tensor) -> Tensor:
    """Return the corners of the smallest rectangle around each set of points."""
    length = chunk_length(pointsets.shape[1] ** 2, pointsets.device)
    parts = [_smallest_rectangle(part) for part in corners_of(widen(pointsets)).split(length)]
    broken = ~pointsets.isfinite().all(1, keepdim=True)
    return torch.cat(parts).masked_fill(broken, torch.nan).to(pointsets.dtype)


def _smallest_rectangle(points: Tensor) -> Tensor:
    """Return the smallest of the rectangles that lie along a side of the points' hull."""
    hull = convex_hull(points)
    origin = hull[:, :1].detach()
    x, y = (hull.roll(-1, 1) - hull).unbind(2)
    # Quarter turns bring each direction into [0, 90) degrees, which fixes the order of the corners.
    backwards = (y < 0) | ((y == 0) & (x < 0))
    x, y = torch.where(backwards, -x, x), torch.where(backwards, -y, y)
    x, y = torch.where(x > 0, x, y), torch.where(x > 0, y, -x)
    axes = torch.stack([x.masked_fill(x == 0, 1), y], 2)
    axes = axes / axes.detach().amax(2, keepdim=True)  # Squares of tiny sides would vanish.
    axes = axes / axes.square().sum(2, keepdim=True).sqrt()

    spokes = (hull - origin)[:, None]
    local = torch.stack([(axes[:, :, None] * spokes).sum(3), cross(axes[:, :, None], spokes)], 3)
    low, high = local.min(2).values, local.max(2).values
    best = (high - low).prod(2).argmin(1, keepdim=True)
    (cos, sin), (x1, y1), (x2, y2) = (take(each, best).unbind(2) for each in (axes, low, high))
    x, y = torch.cat([x2, x1, x1, x2], 1), torch.cat([y1, y1, y2, y2], 1)
    return (origin + torch.stack([x * cos - y * sin, x * sin + y * cos], 2)).flatten(1)


def _hulls(pointsets: Tensor) -> Tensor:
    hulls = convex_hull(shapes.corners_of(pointsets)).flatten(1)
    return hulls.masked_fill(~pointsets.isfinite().all(1, keepdim=True), torch.nan)


@backend.kernel("convex_iou")
def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    """Return the IoU of each set's convex hull with each quadrilateral."""
    points, corners = widen_both(pointsets, polygons)
    return overlaps(shapes.HULL, _hulls(points), corners, "iou", False).to(pointsets.dtype)


def _giou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    hulls = _hulls(pointsets)
    shared = shapes.paired_overlaps(shapes.HULL, hulls, polygons, "intersection")
    union = shapes.HULL.size(hulls) + shapes.HULL.size(polygons) - shared
    around = signed_area(convex_hull(shapes.corners_of(torch.cat([pointsets, polygons], 1))))
    iou = shared / union.masked_fill(union <= 0, 1)
    return iou - (around - union) / around.masked_fill(around <= 0, 1)


@backend.kernel("convex_giou")
def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """Return the generalised IoU of each hull with its quadrilateral, and its gradient."""
    points, corners = widen_both(pointsets, polygons)
    # The gradient is a result, so it is needed even where the caller has turned autograd off.
    with torch.inference_mode(False), torch.enable_grad():
        leaf = points.detach().clone().requires_grad_()
        giou = _giou(leaf, corners.detach().clone())
        (gradient,) = torch.autograd.grad(giou.sum(), leaf)
    tracked = torch.is_grad_enabled() and (points.requires_grad or corners.requires_grad)
    giou = _giou(points, corners) if tracked else giou.detach()
    return giou.to(pointsets.dtype), gradient.to(pointsets.dtype)
