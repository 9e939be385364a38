"""Checks and converts the layouts of boxes, and draws boxes of each layout for samples."""

import torch
from torch import Tensor

from compat._base.errors import BadValueError
from compat._base.precision import widen
from compat._ops._checks.tensors import check_floats
from compat._ops._joining import join
from compat.dispatch import Draw


def check_boxes(name: str, boxes: Tensor, columns: int, rows: int | str = "boxes") -> None:
    """Check that `boxes` is a floating matrix `[rows, columns]`."""
    check_floats(name, boxes, rows, columns)


def check_offset(offset: int) -> None:
    """Raise `ValueError` unless the offset of widths and heights is 0 or 1."""
    if offset not in (0, 1):
        raise BadValueError(f"offset must be 0 or 1, not {offset!r}")


def mirror_angles(boxes: Tensor) -> Tensor:
    """Return rotated boxes `[boxes, 5]` with their angles negated."""
    return join([boxes[:, :4], -boxes[:, 4:]], 1)


def unsigned_sides(boxes: Tensor) -> Tensor:
    """Return rotated boxes `[boxes, 5]` with the signs of their widths and heights dropped."""
    return join([boxes[:, :2], boxes[:, 2:4].abs(), boxes[:, 4:]], 1)


def footprints(name: str, boxes: Tensor) -> Tensor:
    """Return boxes (x, y, z, dx, dy, dz, yaw) as rotated boxes (x, y, dx, dy, yaw)."""
    check_boxes(name, boxes, 7)
    return join([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:]], 1)


def upright_footprints(name: str, boxes: Tensor) -> Tensor:
    """Return boxes (x, y, z, dx, dy, dz, yaw) as (x1, y1, x2, y2), ignoring the yaw.

    The result is at least float32, so that the corners are not rounded.
    """
    flat = widen(footprints(name, boxes))
    return torch.cat([flat[:, :2] - flat[:, 2:4] / 2, flat[:, :2] + flat[:, 2:4] / 2], 1)


def centred(name: str, boxes: Tensor) -> Tensor:
    """Return boxes (x1, y1, x2, y2, angle) as (cx, cy, w, h, angle), in at least float32."""
    check_boxes(name, boxes, 5)
    low, high, angle = widen(boxes).split(2, 1)
    return torch.cat([(low + high) / 2, high - low, angle], 1)


def from_the_bottom(boxes: Tensor, margin: float = 0) -> Tensor:
    """Return centred 3D boxes with z at the bottom, and `margin` added on each of four sides."""
    x, y, z, dx, dy, dz, yaw = widen(boxes.detach())[..., :7].unbind(-1)
    if margin:  # Within an autograd function, an export with `dynamo=False` fails at `x + 0`.
        dx, dy = dx + 2 * margin, dy + 2 * margin
    return torch.stack([x, y, z - dz / 2, dx, dy, dz, yaw], -1)


def apart_by_label(boxes: Tensor, labels: Tensor) -> Tensor:
    """Return upright boxes in at least float32, moved so that those of two labels never meet."""
    boxes = widen(boxes)
    reach = torch.cat([boxes.flatten().nan_to_num(0, 0, 0).abs(), boxes.new_ones(1)]).max()
    return boxes + labels.to(boxes.dtype)[:, None] * (2 * reach + 2)


def draw_boxes(draw: Draw, count: int, columns: int, grad: bool = True) -> Tensor:
    """Draw strided boxes that often overlap. The number of columns tells the layout."""
    centres, sizes = draw.raw_normal(count, 3), 3 + draw.raw_normal(count, 3).abs()
    angles = draw.raw_normal(count, 1)
    if columns == 4:
        values = torch.cat([(centres - sizes / 2)[:, :2], (centres + sizes / 2)[:, :2]], 1)
    elif columns in (5, 7):
        values = torch.cat([centres[:, : columns // 2], sizes[:, : columns // 2], angles], 1)
    else:
        corners = columns // 2
        turns = angles + torch.arange(corners, device="cpu") * (2 * torch.pi / corners)
        radii = 2 + draw.raw_normal(count, corners, 1).abs()
        spokes = radii * torch.stack([turns.cos(), turns.sin()], 2)
        values = (centres[:, None, :2] + spokes).flatten(1)
    return draw.floats(values.T.contiguous().T, grad=grad)
