"""The detectors' kernels, beyond one tile and on boxes and offsets that are not finite."""

from math import inf, nan, pi

import pytest
import torch

import compat
from compat._ops.box_overlaps import box_iou_rotated, rotated_intersections
from compat._ops.nms import nms, nms_rotated
from compat._ops.sampling.deform_conv import deform_conv
from compat._ops.sampling.rois import roi_align
from compat.backends.triton import nms as nms_kernel

pytestmark = pytest.mark.only_backend("triton")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def learning(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("max", 0), ("avg", 1)])
def test_roi_align_of_wild_boxes(agrees, mode, ratio):
    rois = [[1, -7, 0.3, 9, 2.5], [0, nan, 0, 2, 2], [0, 0, 0, 2, inf], [1, 2, 2, 1, 1]]
    rois = torch.tensor([*rois, [0, 0, 0, 1e30, 1], [1, 1e30, -1e30, 1e30, -1e30]])
    agrees(lambda *a: roi_align(*a, (2, 2), 1, ratio, mode, True), learning(2, 2, 3, 2), rois)


def test_roi_align_over_several_tiles(agrees):
    rois = torch.tensor([[1, 0.3, 0.6, 4.2, 3.1]])
    agrees(lambda *a: roi_align(*a, (3, 6), 1, 0, "avg", False), learning(2, 35, 4, 5), rois)


@pytest.mark.parametrize("learns", [True, False])
def test_deform_conv_of_wild_offsets_over_several_tiles(agrees, learns):
    offset = torch.randn(2, 8, 2, 2)
    offset.view(-1)[:40:8] = torch.tensor([nan, inf, -inf, 1e30, -3e9])
    x = torch.randn(2, 132, 3, 3, requires_grad=learns)
    inputs = x, offset.requires_grad_(), learning(2, 4, 2, 2), learning(2, 132, 1, 2)
    agrees(lambda *a: deform_conv(*a, None, (2, 1), 0, 1, 1, 2), *inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: roi_align(x, x.new_tensor([[0, 0, 0, 1, 1]]), 1, 1, 1, "avg", True),
        lambda x: deform_conv(x, x, None, x, None, 1, 0, 1, 1, 1),
    ],
)
def test_atomics_are_refused_under_deterministic_algorithms(device, request, function):
    x = torch.ones(1, 2, 1, 1, device=device, requires_grad=True)
    earlier = function(x)
    request.getfixturevalue("deterministic")
    function(x.detach())
    with pytest.raises(compat.BackendError, match="atomics"):
        function(x)
    with pytest.raises(RuntimeError, match="before the forward"):
        earlier.sum().backward()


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
