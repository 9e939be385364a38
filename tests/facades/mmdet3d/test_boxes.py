"""mmdet3d's extensions for boxes, whose coordinates changed in 1.0.0rc0."""

import math

import pytest
import torch
from torch.testing import assert_close

from compat._extensions.mmdet3d import (
    iou3d_cuda,
    iou3d_cuda_1_0,
    roiaware_pool3d_ext,
    roiaware_pool3d_ext_1_0,
    roipoint_pool3d_ext,
)

# A bar of 8 by 1 along a diagonal, and unit squares on its axis: one below y = 0, and one above.
FLAT = torch.tensor(
    [
        [-4, -0.5, 4, 0.5, math.pi / 4],
        [1.5, -2.5, 2.5, -1.5, math.pi / 4],
        [1.5, 1.5, 2.5, 2.5, math.pi / 4],
    ]
)


def ints(*shape):
    return torch.full(shape, -7, dtype=torch.int32)


@pytest.mark.parametrize(("ext", "covered"), [(iou3d_cuda, 1), (iou3d_cuda_1_0, 2)])
def test_a_box_turns_clockwise_until_release_1(ext, covered):
    areas, ious, keep = torch.ones(1, 3), torch.ones(1, 3), torch.full((3,), -1)
    expected = torch.tensor([[8.0, covered == 1, covered == 2]])
    ext.boxes_overlap_bev_gpu(FLAT[:1], FLAT, areas)
    ext.boxes_iou_bev_gpu(FLAT[:1], FLAT, ious)
    assert_close(areas, expected)
    assert_close(ious, expected / 8)
    assert (ext.nms_gpu(FLAT, keep, 0.1, None), keep.tolist()) == (2, [0, 3 - covered, -1])
    assert ext.nms_gpu(FLAT, keep, 0.13, 0) == 3
    assert ext.nms_gpu(FLAT[:0], keep, 0.1, 0) == 0
    assert ext.nms_normal_gpu(FLAT, keep, 0.1, 0) == 3
    assert ext.nms_normal_gpu(FLAT[[1, 1, 2]], keep, 0.1, 0) == 2


def test_boxes_with_seven_columns_are_refused():
    with pytest.raises(ValueError, match="boxes_b"):
        iou3d_cuda.boxes_iou_bev_gpu(FLAT, torch.ones(3, 7), torch.zeros(3, 3))


def places_in_boxes(boxes, points, is_old):
    """Return `[boxes, points, 3]`, which is from 0 to 1 along each of a box's sides."""
    x, y, z = (points.double() - boxes[:, None, :3]).unbind(2)
    turn = boxes[:, 6:].double() + math.pi / 2 if is_old else -boxes[:, 6:].double()
    sides = boxes[:, None, [4, 3, 5] if is_old else [3, 4, 5]]
    local = torch.stack([x * turn.cos() - y * turn.sin(), x * turn.sin() + y * turn.cos(), z], 2)
    return local / sides + torch.tensor([0.5, 0.5, 0])


@pytest.fixture(params=[roiaware_pool3d_ext, roiaware_pool3d_ext_1_0], ids=["0.x", "1.0"])
def scene(request):
    torch.manual_seed(0)
    boxes = torch.randn(5, 7)
    boxes[:, 3:6] = torch.tensor([1.0, 4, 2]) + torch.rand(5, 3)
    points = torch.randn(301, 3)
    places = places_in_boxes(boxes, points, request.param is roiaware_pool3d_ext)
    inside = ((places > 0) & (places < 1)).all(2)
    assert inside.sum() > 50
    return request.param, boxes, points, places, inside


def test_points_in_boxes(scene):
    ext, boxes, points, _, inside = scene
    names = ("gpu", "batch") if ext is roiaware_pool3d_ext else ("part", "all")
    first, flags, by_box = ints(1, 301), ints(1, 301, 5), ints(5, 301)
    for name, result in zip(names, (first, flags), strict=True):
        assert getattr(ext, f"points_in_boxes_{name}")(boxes[None], points[None], result) == 1
    ext.points_in_boxes_cpu(boxes, points, by_box)
    assert torch.equal(by_box, inside.int())
    assert torch.equal(flags[0], inside.T.int())
    assert torch.equal(first[0], inside.int().argmax(0).where(inside.any(0), -1).int())


@pytest.mark.parametrize("method", [0, 1], ids=["max", "mean"])
def test_pooling_into_voxels(scene, method):
    ext, boxes, points, places, inside = scene
    features, size = torch.randn(301, 2, requires_grad=True), (3, 2, 4)
    cells, expected = (places * torch.tensor(size)).long(), torch.zeros(5, *size, 2)
    for box in range(5):
        for cell in cells[box, inside[box]].unique(dim=0):
            # The first of a voxel's four places holds its count.
            held = features[inside[box] & (cells[box] == cell).all(1)][:3]
            expected[(box, *cell)] = held.mean(0) if method else held.amax(0)
    pooled, grad, total = torch.zeros_like(expected), torch.randn_like(expected), 0 * points[:, :2]
    argmax, members = ints(*pooled.shape), ints(5, *size, 4)
    ext.forward(boxes, points, features, argmax, members, pooled, method)
    ext.backward(members, argmax, grad, total, method)
    assert_close(pooled, expected)
    assert_close(total, torch.autograd.grad(expected, features, grad)[0])


def test_a_boxs_first_points_start_at_its_bottom():
    points = torch.tensor([[[0.0, 0, -0.5], [0, 1.5, 1.5], [1.5, 0, 1], [0, -1, 0.5]]])
    boxes = torch.tensor([[[0, 0, 0, 4, 1, 2, math.pi / 2], [9, 9, 9, 1, 1, 1, 0]]])
    pooled, is_empty = torch.ones(1, 2, 3, 4), ints(1, 2)
    roipoint_pool3d_ext.forward(points, boxes, torch.arange(4.0).view(1, 4, 1), pooled, is_empty)
    assert pooled[0, :, :, 3].tolist() == [[1, 3, 1], [0, 0, 0]]
    assert is_empty.tolist() == [[0, 1]]
