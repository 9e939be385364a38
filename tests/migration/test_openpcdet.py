"""OpenPCDet's two extensions for boxes, called as its Python calls them, on hand-worked cases."""

import math

import pytest
import torch

from compat._extensions.openpcdet import iou3d_nms_cuda, roiaware_pool3d_cuda

# 4 by 2 along x; the same turned upright; and 2 by 2, half over the first one's end.
BOXES = torch.tensor(
    [[0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 4, 2, 2, math.pi / 2], [2, 0, 9, 2, 2, 2, 0]]
)


@pytest.mark.parametrize(
    ("entry", "rows", "expected"),
    [
        ("boxes_overlap_bev_gpu", [0], [[8, 4, 2]]),
        ("boxes_iou_bev_gpu", [0], [[1, 1 / 3, 1 / 5]]),
        ("boxes_iou_bev_cpu", [0], [[1, 1 / 3, 1 / 5]]),
        ("boxes_aligned_overlap_bev_gpu", [2, 0, 0], [[2], [4], [2]]),
        ("paired_boxes_overlap_bev_gpu", [2, 0, 0], [[2], [4], [2]]),
        ("boxes_aligned_iou_bev_cpu", [0, 0, 0], [[1], [1 / 3], [1 / 5]]),
    ],
)
def test_overlaps(entry, rows, expected):
    expected = torch.tensor(expected, dtype=torch.float32)
    result = torch.zeros_like(expected)
    getattr(iou3d_nms_cuda, entry)(BOXES[rows], BOXES, result)
    torch.testing.assert_close(result, expected)


def test_nms_fills_the_start_of_keep():
    keep = torch.full((3,), -1)
    assert (iou3d_nms_cuda.nms_gpu(BOXES, keep, 0.3), keep.tolist()) == (2, [0, 2, -1])
    assert iou3d_nms_cuda.nms_gpu(BOXES, keep, 0.5) == 3
    assert iou3d_nms_cuda.nms_normal_gpu(BOXES, keep, 0.5) == 2  # Unturned, two are the same.
    assert iou3d_nms_cuda.nms_gpu(BOXES[:0], keep, 0.5) == 0


def test_z_is_the_centre_and_the_cpus_entry_has_a_margin():
    points = torch.tensor([[1.5, 0, -0.9], [0, 1.5, 0], [1.5, 0, 1.5], [2.005, 0, 0]])
    first, flags = torch.full((1, 4), -1, dtype=torch.int32), torch.zeros(3, 4, dtype=torch.int32)
    roiaware_pool3d_cuda.points_in_boxes_gpu(BOXES[None], points[None], first)
    roiaware_pool3d_cuda.points_in_boxes_cpu(BOXES, points, flags)
    assert first.tolist() == [[0, 1, -1, -1]]
    assert flags.tolist() == [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("method", "values", "gradient"), [(0, [-3, 5], [10, 0, 20]), (1, [-3, 3], [10, 10, 10])]
)
def test_pooling_and_its_backward(method, values, gradient):
    points = torch.tensor([[-1.0, 0, -0.5], [1, 0, -0.5], [1.5, 0, 0.5]])
    features, total = torch.tensor([[-3.0], [1], [5]]), torch.zeros(3, 1)
    pooled, members = torch.zeros(1, 2, 1, 1, 1), torch.zeros(1, 2, 1, 1, 8, dtype=torch.int32)
    argmax = pooled.int()
    with torch.no_grad():
        roiaware_pool3d_cuda.forward(BOXES[:1], points, features, argmax, members, pooled, method)
        grad = torch.tensor([10.0, 20]).view_as(pooled)
        roiaware_pool3d_cuda.backward(members, argmax, grad, total, method)
    assert (pooled.flatten().tolist(), total.flatten().tolist()) == (values, gradient)
