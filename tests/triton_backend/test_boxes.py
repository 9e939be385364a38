"""NMS and the overlaps of rotated boxes, beyond one tile and on boxes that are not finite."""

from math import inf, nan, pi

import pytest
import torch

from compat._ops.box_overlaps import box_iou_rotated, rotated_intersections
from compat._ops.nms import nms, nms_rotated
from compat.backends.triton import nms as nms_kernel

pytestmark = pytest.mark.only_backend("triton")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("labels", "threshold", "offset"), [(None, 0.25, 0), (torch.int32, 0.5, 1), (torch.half, -1, 0)]
)
def test_nms_over_several_blocks_with_ties(agrees, monkeypatch, labels, threshold, offset):
    monkeypatch.setattr(nms_kernel, "_BLOCK", 32)
    corners = torch.randint(4, (75, 2))
    boxes = torch.cat([corners, corners + torch.randint(4, (75, 2))], 1).float()
    boxes[:4, 2] = torch.tensor([nan, inf, -inf, 1e30])
    inputs = boxes, torch.randint(9, (75,)).float(), torch.randint(3, (75,))
    agrees(lambda b, s, n: nms(b, s, labels and n.to(labels), threshold, offset), *inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: box_iou_rotated(a, b, "iou", False),
        lambda a, b: box_iou_rotated(a, b, "iof", False),
        lambda a, b: rotated_intersections(a, b, ("a", "b")),
    ],
)
def test_rotated_overlaps_over_several_tiles(agrees, function):
    spread, least = torch.tensor([6, 6, 3, 3, 7]), torch.tensor([900, -900, 1, 1, -3])
    agrees(function, *[(torch.rand(n, 5) * spread + least).requires_grad_() for n in (5, 34)])


def test_rotated_boxes_that_coincide_touch_or_are_broken(agrees):
    boxes = [[x, 0, 2, 4, turns * pi / 2] for x in (0, 1, 2) for turns in range(4)]
    boxes += [[0, 0, 0, 1, 0], [0, 0, -1, -1, 0], [nan, 0, 1, 1, 0], [0, 0, inf, 1, 0]]
    boxes = torch.tensor([*boxes, [1e30, 0, 1, 1, 1], [0, 0, 1e-3, 1e-3, 1]])
    agrees(lambda a: box_iou_rotated(a, a, "iou", False), boxes)


def test_rotated_nms_over_several_blocks_with_ties_and_broken_boxes(agrees, monkeypatch):
    monkeypatch.setattr(nms_kernel, "_BLOCK", 32)
    boxes = torch.rand(40, 5) * torch.tensor([3, 3, 2, 2, 7]) + 2
    boxes[:4, 2], boxes[4:8] = torch.tensor([nan, inf, 0, -1]), boxes[8]
    inputs = boxes, torch.randint(9, (40,)).float(), torch.randint(2, (40,))
    agrees(lambda *args: nms_rotated(*args, 0.2), *inputs)
