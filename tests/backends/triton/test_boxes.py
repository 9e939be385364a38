"""NMS and the overlaps of boxes, beyond one tile and on boxes that are not finite."""

from math import inf, nan, pi

import pytest
import torch

from compat._ops.boxes.iou import box_iou
from compat._ops.boxes.iou_rotated import box_iou_3d, box_iou_rotated, rotated_intersections
from compat._ops.boxes.nms import nms, nms_rotated
from compat.backends.triton._probe import INTERPRETED
from compat.backends.triton.boxes import nms as nms_kernel

pytestmark = pytest.mark.only_backend("triton")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def _small_chunks(monkeypatch):
    monkeypatch.setattr(nms_kernel, "_CHUNK", 96)
    monkeypatch.setattr(nms_kernel, "_EARLIER_WORDS", 1)
    monkeypatch.setattr(nms_kernel, "_SETTLED_WORDS", 2)
    monkeypatch.setattr(nms_kernel, "_ROWS", 64)


@pytest.mark.usefixtures("_small_chunks")
@pytest.mark.parametrize(
    ("labels", "threshold", "offset"), [(None, 0.25, 0), (torch.int32, 0.5, 1), (torch.half, -1, 0)]
)
def test_nms_over_several_chunks_with_ties(agrees, labels, threshold, offset):
    corners = torch.randint(-5, 5, (205, 2))
    boxes = torch.cat([corners, corners + torch.randint(-1, 5, (205, 2))], 1).float()
    boxes[:4, 2] = torch.tensor([nan, inf, -inf, 1e30])
    inputs = boxes, torch.randint(9, (205,)).float(), torch.randint(3, (205,))
    agrees(lambda b, s, n: nms(b, s, labels and n.to(labels), threshold, offset), *inputs)


@pytest.mark.usefixtures("_small_chunks")
def test_nms_of_a_chain_keeps_every_other_box(device):
    left = torch.arange(131.0, device=device)
    boxes = torch.stack([left, left * 0, left + 2, left * 0 + 1], 1)
    assert nms(boxes, -left, None, 0.3).tolist() == list(range(0, 131, 2))


@pytest.mark.skipif(INTERPRETED, reason="it needs a GPU's speed")
@pytest.mark.parametrize("count", [8192, 8193, 30_001])
def test_nms_over_whole_chunks(agrees, count):
    centres, sizes = torch.rand(count, 2) * 600 - 300, torch.rand(count, 2) * 30 + 5
    scored = torch.rand(count).half().float(), torch.randint(3, (count,))
    agrees(lambda *a: nms(*a, 0.3), torch.cat([centres - sizes, centres + sizes], 1), *scored)
    rotated = torch.cat([centres, sizes, torch.randn(count, 1)], 1)
    agrees(lambda *a: nms_rotated(*a, 0.3), rotated, *scored)


@pytest.mark.parametrize(
    ("rows", "columns", "mode", "aligned", "offset"),
    [(11, 131, "iou", False, 0), (37, 5, "iof", False, 1), (131, 131, "iou", True, 1)],
)
def test_upright_overlaps_over_several_tiles(agrees, rows, columns, mode, aligned, offset):
    first, second = torch.randn(rows, 4) * 3, torch.randn(columns, 4) * 3
    first[:, 2:] += 4
    second[:, 2:] += 4
    first[:4].diagonal().copy_(torch.tensor([nan, -inf, inf, nan]))
    second[1:5].diagonal().copy_(torch.tensor([inf, nan, 1e30, -inf]))
    agrees(lambda a, b: box_iou(a, b, mode, aligned, offset), first, second)


@pytest.mark.parametrize(("rows", "aligned"), [(5, False), (34, True)])
def test_3d_overlaps_with_level_faces_and_broken_boxes(agrees, rows, aligned):
    first, second = (
        torch.rand(n, 7) * 3 + torch.tensor([-9, 9, -2, 1, 1, 0, -2]) for n in (rows, 34)
    )
    first[0, 2], first[0, 5], first[1, 5] = second[0, 2], second[0, 5], -1
    agrees(lambda a, b: box_iou_3d(a, b, aligned), first.requires_grad_(), second.requires_grad_())
    first, second = first.detach(), second.detach()
    first[2, 2], second[3, 5], second[4, 6] = nan, inf, nan
    agrees(lambda a, b: box_iou_3d(a, b, aligned), first, second)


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


@pytest.mark.usefixtures("_small_chunks")
@pytest.mark.parametrize(("count", "threshold"), [(101, 0.2), (9, -1)])
def test_rotated_nms_over_several_chunks_with_ties_and_broken_boxes(agrees, count, threshold):
    boxes = torch.rand(count, 5) * torch.tensor([16, 16, 2, 2, 7]) + 2
    boxes[:4, 2], boxes[4:6] = torch.tensor([nan, inf, 0, -1]), boxes[6]
    inputs = boxes, torch.randint(9, (count,)).float(), torch.randint(2, (count,))
    agrees(lambda *args: nms_rotated(*args, threshold), *inputs)
