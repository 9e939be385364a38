"""What other projects import from mmcv's submodules, beyond the names of `mmcv.ops`."""

import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from compat.mmcv.ops.conv2d_gradfix import conv2d, no_weight_gradients
from compat.mmcv.ops.correlation import CorrelationFunction
from compat.mmcv.ops.diff_iou_rotated import box2corners
from compat.mmcv.ops.nms import NMSop, SoftNMSop
from compat.mmcv.ops.point_sample import (
    bilinear_grid_sample,
    denormalize,
    generate_grid,
    get_shape_from_feature_map,
    normalize,
)

pytestmark = pytest.mark.usefixtures("backend")


def test_the_nms_classes():
    boxes = torch.tensor([[0.0, 0, 4, 3], [0, 0, 4, 4], [9, 9, 10, 10], [20, 20, 21, 21]])
    scores = torch.tensor([0.5, 1, 0.25, 0.0625])
    assert NMSop.apply(boxes, scores, 0.5, 0, 0.1, -1).tolist() == [1, 2]
    assert NMSop.apply(boxes, scores, 0.8, 0, 0, 2).tolist() == [1, 0]
    for method, factor in enumerate([0, 0.25, math.exp(-(0.75**2) / 0.5)]):
        dets, rows = SoftNMSop.apply(boxes[:3], scores[:3], 0.5, 0.5, 0, method, 0)
        assert rows.tolist() == [1, 2, 0]
        assert dets[:, 4].tolist() == pytest.approx([1, 0.25, 0.5 * factor])
    with pytest.raises(ValueError, match="method"):
        SoftNMSop.apply(boxes, scores, 0.5, 0.5, 0, -1, 0)


def test_the_correlation_function_pads_by_default():
    volume = CorrelationFunction.apply(torch.full((1, 1, 1, 1), 2.0), torch.full((1, 1, 1, 1), 3.0))
    assert volume.shape == (1, 3, 3, 3, 3)
    assert volume[0, 1, 1, 1, 1] == volume.sum() == 6


@pytest.mark.parametrize("align_corners", [False, True])
def test_bilinear_grid_sample(align_corners):
    x, grid = torch.randn(2, 3, 4, 5), torch.randn(2, 6, 7, 2)
    expected = functional.grid_sample(x, grid, align_corners=align_corners)
    assert_close(bilinear_grid_sample(x, grid, align_corners), expected)


def test_a_generated_grid_lies_on_the_pixels_of_a_map_of_its_size():
    x, points = torch.randn(3, 1, 2, 4), generate_grid(3, (2, 4), "cpu")
    assert points[2, :2].tolist() == [[0.125, 0.25], [0.375, 0.25]]
    assert_close(bilinear_grid_sample(x, denormalize(points).view(3, 2, 4, 2)), x)
    assert normalize(torch.tensor([-1.0, 0, 1])).tolist() == [0, 0.5, 1]
    assert get_shape_from_feature_map(x).tolist() == [[[4, 2]]]


def test_corners_start_at_the_positive_ends_of_the_axes():
    corners = box2corners(torch.tensor([[[10, 20, 4, 2, math.pi / 2]]]))
    assert_close(corners[0, 0], torch.tensor([[9.0, 22], [9, 18], [11, 18], [11, 22]]))


def test_a_gradient_penalty_trains_the_weights_after_no_weight_gradients():
    x, weight = torch.ones(1, 1, 1, 1, requires_grad=True), torch.full((1, 1, 1, 1), 3.0)
    y = conv2d(x, weight.requires_grad_())
    with no_weight_gradients():
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
    slope.square().backward()
    assert weight.grad.item() == 6
