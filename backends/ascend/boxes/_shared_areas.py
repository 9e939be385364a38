"""The area that two rotated boxes share, from the kernel behind `boxes_overlap_bev`.

That kernel takes a corner within a fixed margin of a box for inside. Far from the origin, rounding
exceeds the margin, and equal boxes lose corners. So each pair gets a frame and a scale of its own.
"""

from operator import attrgetter

import torch
from torch import Tensor

from compat.backends._shared.vendor_autograd import first_order_only
from compat.backends.ascend._libraries import mx_driving

OVERLAP_CALL = "ops.boxes_overlap_bev.BoxesOverlapBev"
_SIDE = 1024  # Large enough that the kernel's other, fixed tolerance never matters.
_MARGIN = _SIDE * 2.0**-20


def shared_areas(first: Tensor, second: Tensor) -> Tensor:
    """Return the area that each row of `first` shares with the same row of `second`.

    The boxes are (cx, cy, w, h, radians) and finite, and no side is negative.
    """
    a, b = first.detach(), second.detach()
    scale = _SIDE / a[:, 2:4].maximum(b[:, 2:4]).amax(1, keepdim=True).clamp(min=2**-50)
    centre, angle = _in_frame_of(a, b)
    centre = (centre * scale).clamp(-4 * _SIDE, 4 * _SIDE)
    # A half turn changes nothing, and the kernel wants angles within a half turn of 0.
    angle = angle - (angle / torch.pi).round() * torch.pi
    moved = torch.cat([centre, a[:, 2:4] * scale, angle], 1)
    upright = torch.nn.functional.pad(b[:, 2:4] * scale, (2, 1)).contiguous()
    call = attrgetter(OVERLAP_CALL)(mx_driving[""]).apply
    areas: Tensor = call(moved, upright, "xywhr", "radian", True, "overlap", True, _MARGIN)
    areas = (areas / scale[:, 0] / scale[:, 0]).minimum(area(a).minimum(area(b)))
    if torch.is_grad_enabled() and (first.requires_grad or second.requires_grad):
        swept = _gradient_carrier(first_order_only(first), b, True) + _gradient_carrier(
            first_order_only(second), a, False
        )
        areas = areas + torch.where(areas > 0, swept - swept.detach(), 0)
    return areas


def area(boxes: Tensor) -> Tensor:
    """Return the area of each box (cx, cy, w, h, radians)."""
    return boxes[:, 2] * boxes[:, 3]


def _turned(points: Tensor, angle: Tensor) -> Tensor:
    x, y = points.unbind(-1)
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1)


def _in_frame_of(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Return each box's centre and angle, in the frame in which the other is upright at 0."""
    return _turned(boxes[:, :2] - others[:, :2], -others[:, 4]), boxes[:, 4:] - others[:, 4:]


def _gradient_carrier(boxes: Tensor, others: Tensor, on_edge: bool) -> Tensor:
    """Return a value that has the shared area's gradient for `boxes`.

    The vendor has none. A side adds its length within the other box, times the outward speed of
    that part's middle. A side that lies on one of the other box's counts only `on_edge`, so that
    one of the two does.
    """
    centre, angle = _in_frame_of(boxes, others)
    signs = boxes.new_tensor([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    corners = centre[:, None] + _turned(boxes[:, None, 2:4] / 2 * signs, angle)
    sides = corners.roll(-1, 1) - corners
    start, step, half = corners.detach(), sides.detach(), others[:, None, 2:4] / 2
    one, other = (-half - start) / step, (half - start) / step
    within = start.abs() <= half if on_edge else start.abs() < half
    enters = torch.where(step == 0, 0, one.minimum(other)).amax(2).clamp(0, 1)
    leaves = torch.where(step == 0, within.float(), one.maximum(other)).amin(2).clamp(0, 1)
    x, y = (corners + sides * (enters + leaves)[..., None] / 2).unbind(2)
    return ((leaves - enters).clamp(min=0) * (x * step[..., 1] - y * step[..., 0])).sum(1)
