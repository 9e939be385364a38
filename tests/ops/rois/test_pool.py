"""RoI pooling, against slices and integrals in float64."""

import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from compat.mmcv.ops.prroi_pool import prroi_pool
from compat.mmcv.ops.roi_pool import RoIPool, roi_pool

from .helpers import SIZE, UPRIGHT, assert_same_with_gradient, by_bin, double


@pytest.mark.verifies("roi_pool")
def test_roi_pool_matches_slices(maps, backend):
    def value(image, box, i, j):
        left, top, right, bottom = box[0] / 2, box[1] / 2, (box[2] + 1) / 2, (box[3] + 1) / 2
        ys, xs = (
            slice(max(0, math.floor(low + k * side)), max(0, math.ceil(low + (k + 1) * side)))
            for low, side, k in ((top, (bottom - top) / 2, i), (left, (right - left) / 3, j))
        )
        pixels = maps[image, :, ys, xs]
        return pixels.amax((1, 2)) if pixels.numel() else maps.new_zeros(4)

    assert_same_with_gradient(
        roi_pool(maps, double(UPRIGHT), SIZE, 0.5), by_bin(UPRIGHT, value), maps
    )


def test_the_first_of_equal_pixels_gets_the_gradient(backend):
    x = torch.ones(1, 1, 2, 2, requires_grad=True)
    roi_pool(x, torch.tensor([[0.0, 0, 0, 1, 1]]), 1).backward()
    assert x.grad.flatten().tolist() == [1, 0, 0, 0]


@pytest.mark.verifies("prroi_pool")
def test_precise_pooling_is_the_integral(maps, backend):
    def pieces(low, side, size):
        # The midpoint rule is exact between two pixels, where the map is linear.
        cuts = double([low, *range(math.ceil(low), math.ceil(low + side)), low + side])
        middles = (cuts[1:] + cuts[:-1]) / 2
        return cuts.diff() / side @ (1 - (middles[:, None] - torch.arange(size)).abs()).relu()

    def value(image, box, i, j):
        left, top, right, bottom = (v / 2 for v in box)
        h, w = (bottom - top) / 2, (right - left) / 3
        return maps[image] @ pieces(left + j * w, w, 6) @ pieces(top + i * h, h, 5)

    rois = double(UPRIGHT)
    assert_same_with_gradient(prroi_pool(maps, rois, SIZE, 0.5), by_bin(UPRIGHT, value), maps)
    assert torch.autograd.gradcheck(
        lambda boxes: prroi_pool(maps, torch.cat([rois[:, :1], boxes], 1), SIZE, 0.5),
        rois[:, 1:].clone().requires_grad_(),
        fast_mode=True,
    )


def test_roi_pool_under_vmap(maps, backend):
    pool, stacked = partial(RoIPool(SIZE, 0.5), rois=double(UPRIGHT)), torch.stack([maps, -maps])
    assert_close(torch.func.vmap(pool)(stacked), torch.stack([pool(maps), pool(-maps)]))
