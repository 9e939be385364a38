"""Extreme inputs whose results are known by hand."""

import math

import pytest
import torch

from compat.mmcv import ops
from compat.mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch


def test_cells_with_the_largest_coordinates_stay_apart_and_sorted(backend):
    top = 2**63 - 1
    cells = torch.tensor([[top, 0], [3, top], [top, top], [0, 1], [3, top]])
    sums, found = ops.dynamic_scatter(torch.tensor([[1.0], [2], [4], [8], [16]]), cells, "sum")
    assert found.tolist() == [[0, 1], [3, top], [top, 0], [top, top]]
    assert sums.flatten().tolist() == [8, 18, 1, 4]


def test_a_masked_last_pixel_does_not_spoil_the_largest_sample(backend):
    maps, roi = torch.tensor([[[[5, 7, -math.inf]]]]), torch.tensor([[0.0, 0, 0, 3, 1]])
    assert ops.roi_align(maps, roi, 1, 1.0, 2, "max").item() == 5.5


def test_soft_nms_drops_no_box_for_an_overlap_that_is_nan(backend):
    boxes = torch.tensor([[0, 0, 2, 2], [0, 0, math.nan, 2], [5, 5, 6, 6]])
    _, kept = ops.soft_nms(boxes, torch.tensor([0.9, 0.8, 0.7]), 0, method="naive")
    assert kept.tolist() == [0, 1]


@pytest.mark.only_backend("cpu")
def test_the_largest_wrong_logit_has_a_finite_gradient(backend):
    logits = torch.tensor([[-1.0, 1]]).mul(torch.finfo(torch.float32).max).requires_grad_()
    ops.sigmoid_focal_loss(logits, torch.tensor([0]), 2.0, 0.25, None, "none").sum().backward()
    assert logits.grad.tolist() == [[-0.25, 0.75]]


@pytest.mark.only_backend("cpu")
@pytest.mark.parametrize("weight", [math.nan, math.inf])
def test_a_point_outside_its_level_has_no_slope_whatever_its_weight(backend, weight):
    places = torch.tensor([[0.5, 0.5], [7, 0.5]]).view(1, 1, 1, 1, 2, 2).requires_grad_()
    value, weights = torch.tensor([1.0, 3]).view(1, 2, 1, 1), torch.tensor([1, weight])
    output = multi_scale_deformable_attn_pytorch(
        value, torch.tensor([[1, 2]]), places, weights.view(1, 1, 1, 1, 2)
    )
    output.backward()
    assert output.item() == 2
    assert places.grad.flatten().tolist() == [4, -2, 0, 0]
