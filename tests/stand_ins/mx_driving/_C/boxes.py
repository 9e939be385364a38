"""The overlap of rotated boxes, and points in boxes, in float32 and with the vendor's edges."""

import torch
from torch_npu._calls.kernel import on_device, require

from ..ops._checks import check_floats


def _cross(a, b):
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _turned(points, centre, angle):
    (x, y), cos, sin = (points - centre).unbind(-1), angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1) + centre


def _corners(boxes):
    signs = torch.tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    centre = boxes[:, None, :2]
    return _turned(centre + signs * boxes[:, None, 2:4] / 2, centre, boxes[:, 4:])


def _holds(boxes, points, margin):
    centre, half = boxes[:, None, :2], boxes[:, None, 2:4] / 2
    local = _turned(points, centre, -boxes[:, 4:])
    return ((local > centre - half - margin) & (local < centre + half + margin)).all(2)


@on_device
def npu_boxes_overlap_bev(a, b, layout, unit, clockwise, mode, aligned, margin):
    """The outline runs through strict crossings, and corners within `margin` of the other box."""
    check_floats(a, b, on_950=True)
    require((layout, unit, clockwise, mode, aligned) == (1, 0, True, 0, True), "not simulated")
    require(a.shape == b.shape == (len(a), 5), "the boxes' layout")
    require(a.isfinite().all() and b.isfinite().all(), "a box is not finite")
    require(max(a[:, 4].abs().max(), b[:, 4].abs().max()) <= torch.pi, "an angle is beyond pi")
    p, q = _corners(a), _corners(b)
    p0, p1, q0, q1 = p[:, :, None], p.roll(-1, 1)[:, :, None], q[:, None], q.roll(-1, 1)[:, None]
    before, after = _cross(q0 - p0, p1 - p0)[..., None], _cross(q1 - p0, p1 - p0)[..., None]
    straddles = _cross(p0 - q0, q1 - q0) * _cross(p1 - q0, q1 - q0) < 0
    boxed = ((p0.minimum(p1) <= q0.maximum(q1)) & (q0.minimum(q1) <= p0.maximum(p1))).all(3)
    crosses = boxed & straddles & (before * after < 0)[..., 0]
    # Under this tolerance the kernel turns to a formula that cancels all its digits.
    crossings = (after * q0 - before * q1) / (after - before) * ((after - before).abs() > 1e-8)
    points = torch.cat([crossings.flatten(1, 2), p, q], 1)
    used = torch.cat([crosses.flatten(1), _holds(b, p, margin), _holds(a, q, margin)], 1)[..., None]
    middle = torch.where(used, points, 0).sum(1, keepdim=True) / used.sum(1, keepdim=True)
    x, y = (points - middle).double().split(1, 2)
    order = torch.where(used, y.atan2(x), 9).argsort(1)
    points, used = points.gather(1, order.expand(-1, -1, 2)), used.gather(1, order)
    spokes = torch.where(used, points - points[:, :1], 0)
    return _cross(spokes[:, :-1], spokes[:, 1:]).sum(1).abs() / 2


@on_device
def npu_points_in_box_all(boxes, points):
    """The top and bottom are rounded, since they are found from the box's middle."""
    check_floats(boxes, points, on_950=True)
    require(boxes.shape[::2] == (len(points), 7) and points.shape[2] == 3, "the arguments' order")
    boxes, points = boxes[:, None], points[:, :, None]
    local = _turned(points[..., :2] - boxes[..., :2], 0, -boxes[..., 6])
    level = (points[..., 2] - (boxes[..., 2] + boxes[..., 5] / 2)).abs() <= boxes[..., 5] / 2
    return (level & (local.abs() < boxes[..., 3:5] / 2).all(3)).int()
