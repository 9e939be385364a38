"""The orders, layouts and results that are mx_driving's own, for ops that are tested elsewhere."""

import math

import pytest
import torch
from torch import tensor
from torch.nn import functional
from torch.testing import assert_close

from compat import mx_driving as mx

pytestmark = pytest.mark.usefixtures("backend")


def test_z_is_the_centre_in_one_test_of_points_and_the_bottom_in_the_other():
    boxes = tensor([[[9, 9, 9, 1, 1, 1, 0], [0, 0, 0, 2, 4, 2, 0.0]]])
    points = tensor([[[0, 1.5, -0.5], [0, 0, 1.5], [1, 0, 0.5], [1.5, 0, 0.5]]])
    assert_close(mx.points_in_box(boxes, points), tensor([[1, -1, 1, -1]]).int())
    assert mx.points_in_boxes_all(boxes, points)[0, :, 1].tolist() == [0, 1, 0, 0]


def test_boxes_of_five_columns_are_corners_and_turn_the_other_way():
    eighth = math.pi / 4
    bar, square = [0, 0, 0, 10, 2, 1, eighth], [2, 2, 0, 1, 1, 1, 0.0]
    assert_close(mx.boxes_overlap_bev(tensor([bar]), tensor([square])), tensor([[1.0]]))
    assert_close(mx.boxes_iou_bev(tensor([bar]), tensor([square])), tensor([[0.05]]))
    squares = tensor([[1.5, 1.5, 2.5, 2.5, 0], [2.5, -2.5, 1.5, -1.5, 0]])
    assert_close(
        mx.boxes_overlap_bev(tensor([[-5, -1, 5, 1, eighth]]), squares), tensor([[0, 1.0]])
    )

    boxes, scores = tensor([bar, square]), tensor([0.1, 0.9])
    assert mx.nms3d(boxes, scores, 0.04).tolist() == [1]
    assert mx.nms3d_normal(boxes, scores, 0.04).tolist() == [1, 0]
    flat = boxes[:, [0, 1, 3, 4, 6]]
    assert_close(mx.box_iou_rotated(flat[1:], flat[:1], "iof", True), tensor([1.0]))
    assert mx.box_iou_rotated(flat[1:], flat[:1], clockwise=False).item() == 0
    assert_close(mx.diff_iou_rotated_2d(flat[None], flat.flip(0)[None]), tensor([[0.05, 0.05]]))


def test_voxels_come_with_their_count_and_in_the_layout():
    points = tensor([[2.5, 1.5, 0.5], [0.5, 0.5, 0.5], [2.6, 1.5, 0.5], [9, 0, 0]])
    grid = [1, 1, 1], [0, 0, 0, 3, 2, 1]
    count, voxels, cells, sizes = mx.Voxelization(*grid, 2)(points)
    assert (count, cells.tolist(), sizes.tolist()) == (2, [[2, 1, 0], [0, 0, 0]], [2, 1])
    assert_close(voxels[0], points[[0, 2]])
    layer = mx.Voxelization(*grid, 2, (5, 1), layout="ZYX").eval()
    assert layer(points)[2].tolist() == [[0, 1, 2]]
    assert mx.voxelization(points, *grid).tolist() == [[0, 1, 2], [0, 0, 0], [0, 1, 2], [-1] * 3]
    with pytest.raises(ValueError, match="layout"):
        mx.voxelization(points, *grid, 2, 2, True, "xyz")


def test_deformable_convolutions_that_do_not_deform():
    x, weight, bias = torch.randn(1, 4, 7, 6), torch.randn(6, 2, 3, 3), torch.randn(6)
    plain = functional.conv2d(x, weight, None, 2, 1, 1, 2)
    offset, mask = torch.zeros(1, 36, 4, 3), torch.full((1, 18, 4, 3), 0.5)
    assert_close(mx.deform_conv2d(x, offset, weight, 2, 1, 1, 2, 2), plain)
    modulated = mx.ModulatedDeformConv2dFunction.apply(x, offset, mask, weight, bias, 2, 1, 1, 2, 2)
    assert_close(modulated, plain / 2 + bias[:, None, None])


def test_rotated_roi_align_takes_the_scale_first_and_the_size_apart():
    columns = torch.arange(8.0).expand(1, 1, 8, 8)
    rois = tensor([[0, 8, 8, 12, 4, 0], [0, 8, 8, 12, 4, math.pi / 2]])
    pooled = mx.roi_align_rotated(columns, rois, 0.5, 1, 2, 3)
    assert_close(pooled[:, 0], tensor([[[1.5, 3.5, 5.5]] * 2, [[3.0] * 3, [4.0] * 3]]))


def test_pools_of_points_in_boxes():
    points, features = tensor([[-0.5, 0, 1], [0.5, 0, 1], [0.6, 0, 1]]), tensor([[1.0], [2], [4]])
    boxes = tensor([[0, 0, 0, 2, 2, 2, 0.0]])
    for mode, expected in enumerate([[1, 4], [1, 3]]):
        pooled = mx.roiaware_pool3d(boxes, points, features, (2, 1, 1), 8, mode)
        assert pooled.flatten().tolist() == expected
    pooled, is_empty = mx.RoIPointPool3d(4)(points[None], features[None], boxes[None])
    assert (pooled[0, 0, :, 3].tolist(), is_empty.tolist()) == ([1, 2, 4, 1], [[0]])


def test_searches():
    cloud = torch.randn(2, 9, 3)
    nearest = torch.cdist(cloud[:, :4], cloud).argsort()[..., :3].int()
    assert_close(mx.knn(3, cloud, cloud[:, :4]), nearest.mT)
    assert_close(mx.knn(3, cloud.mT, None, True)[..., :4], nearest.mT)
    assert_close(mx.three_nn(cloud[:, :4], cloud)[1], nearest)

    x, y = tensor([[0.0], [1], [2], [0], [5]]), tensor([[1.2], [9], [0.5]])
    pointers = tensor([[0, 3, 3, 5], [0, 2, 2, 3]]).int()
    assert_close(mx.radius(x, y, *pointers, 1.5, 2), tensor([[0, 0, 2], [0, 1, 3]]).int())
    with pytest.raises(ValueError, match="ptr_y must rise from 0 to 2"):
        mx.radius(x, y[:2], *pointers, 1.5, 2)


def test_graph_softmax():
    src, index = torch.randn(5, 3) * 50, tensor([7, 0, 7, 7, 0])
    result = mx.graph_softmax(src, index)
    for node in (0, 7):
        assert_close(result[index == node], src[index == node].softmax(0))


def test_a_pixel_joins_the_first_near_kernel_without_touching_it():
    labels, embedding = (
        tensor([[2, 0, 0, 0, 1, 0]]).int(),
        tensor([[1, 9, 0.5, 1.5, 0, 0]])[..., None],
    )
    score, mask = tensor([[0.25, 1, 1, 0.75, 0.5, 1]]), tensor([[1, 1, 1, 1, 1, 0]]).bool()
    regions = mx.pixel_group(score, mask, embedding, labels, labels * 0, 4, 0.8)
    assert regions == [[0, 0], [0.75, 2, 2, 0, 4, 0], [0.5, 2, 0, 0, 3, 0], [0, 0]]


def test_what_torch_has_under_other_defaults():
    x, bias = torch.randn(2, 3, 5, 4), torch.randn(3)
    expected = functional.leaky_relu(x + bias[:, None, None], 0.2) * 2**0.5
    assert_close(mx.npu_fused_bias_leaky_relu(x, bias), expected)
    assert_close(mx.npu_max_pool2d(x, 3, 2, 1)[..., 0, 0], x[..., :2, :2].amax((2, 3)))
    assert_close(mx.grid_sampler2d_v2(x, torch.ones(2, 1, 1, 2)), x[..., -1:, -1:] / 4)
    assert_close(
        mx.grid_sampler3d_v1(x[None], torch.ones(1, 1, 1, 1, 3)).flatten(), x[:, -1, -1, -1]
    )
    assert_close(mx.npu_index_select(x[0, 0], 0, tensor([4, 0]).int()), x[0, 0, [4, 0]])
    assert mx.npu_unique(tensor([[3, -1], [3, 0]])).tolist() == [-1, 0, 3]
