"""Sampling at points, against `grid_sample` and hand-worked cases."""

import math

import torch
from torch.nn.functional import grid_sample

from compat.mmcv.ops.point_sample import point_sample, rel_roi_point_to_rel_img_point


def test_points_worked_by_hand():
    rois, points = torch.tensor([[2.0, 4, 10, 8]]), torch.tensor([[[0.25, 0.5]]])
    assert rel_roi_point_to_rel_img_point(rois, points, (6, 8), 0.5).tolist() == [[[0.25, 0.5]]]
    x = torch.arange(8.0).view(1, 2, 2, 2)
    assert point_sample(x, points).tolist() == [[[1], [5]]]
    assert point_sample(x, points * math.nan).tolist() == [[[0], [0]]]
    assert point_sample(x, points[:, :0]).shape == (1, 2, 0)


def test_point_sample_does_not_round_points_to_the_maps_dtype():
    x, points = torch.randn(1, 2, 3, 200).bfloat16(), torch.rand(1, 4, 5, 2)
    expected = grid_sample(x.float(), 2 * points - 1, padding_mode="border", align_corners=False)
    assert torch.equal(point_sample(x, points, padding_mode="border"), expected.bfloat16())
    with torch.autocast("cpu"):
        assert torch.equal(point_sample(x, points, padding_mode="border"), expected)
