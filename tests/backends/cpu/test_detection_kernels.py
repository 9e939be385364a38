"""The C++ for boxes, RoIs and maps, at sizes that take several tasks, and differentiated twice."""

from functools import partial
from math import inf, nan

import pytest
import torch
from torch.testing import assert_close

import compat
from compat.backends._shared.compiled import native
from compat.dispatch._checking.compare import outputs_and_gradients
from compat.mmcv import ops

pytestmark = pytest.mark.only_backend("cpu")


def learnt(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def uniform(rows, *ranges):
    low, high = torch.tensor(ranges, dtype=torch.float64).T
    return torch.lerp(low, high, torch.rand(rows, len(ranges), dtype=torch.float64))


def upright(rows):
    return uniform(rows, (0, 5), (0, 5), (4, 9), (4, 9)).requires_grad_()


def solids(rows, reach=2):
    return uniform(rows, *[(-reach, reach)] * 2, (-1, 1), *[(1, 4)] * 3, (-3, 3))


def pooling(rows, side, size, ratio):
    """The middle one of three images has no RoI."""
    boxes = uniform(rows, *[(0, side)] * 2, *[(side / 2, 2 * side)] * 2, (-3, 3))
    rois = torch.cat([torch.arange(rows)[:, None] % 2 * 2, boxes], 1)
    return lambda maps: ops.roi_align_rotated(maps, rois, size, 1.0, ratio)


INSIDE = torch.tensor([[0, 10, 10, 9, 7, 0.4]])
LARGE = {
    "bbox_overlaps": lambda: (ops.bbox_overlaps, upright(515), upright(530)),
    "aligned": lambda: (partial(ops.bbox_overlaps, aligned=True), upright(1100), upright(1100)),
    "boxes_iou3d": lambda: (ops.boxes_iou3d, *(solids(n, 30).requires_grad_() for n in (200, 50))),
    "many channels": lambda: (pooling(9, 20, 7, 2), learnt(3, 70, 19, 21)),
    # The bins take two runs, of which the first ends within the RoI.
    "many bins": lambda: (ops.roi_align_rotated, learnt(1, 1, 20, 20), INSIDE, (240, 230), 1.0, 1),
    "carafe": lambda: (ops.carafe, learnt(2, 22, 5, 19), learnt(2, 50, 15, 57), 5, 2, 3),
    "correlation": lambda: (
        ops.Correlation(max_displacement=3, dilation_patch=(2, 9)),
        *(learnt(2, 19, 9, 37), learnt(2, 19, 9, 37)),
    ),
}
SMALL = {
    "bbox_overlaps": lambda: (ops.bbox_overlaps, upright(3), upright(2)),
    "boxes_iou3d": lambda: (ops.boxes_iou3d, *(solids(n, 1).requires_grad_() for n in (2, 1))),
    "roi_align_rotated": lambda: (pooling(2, 3, 2, 2), learnt(3, 1, 3, 3)),
    "carafe": lambda: (ops.carafe, learnt(1, 2, 2, 2), learnt(1, 9, 4, 4), 3, 1, 2),
    "correlation": lambda: (ops.Correlation(1, 1), learnt(1, 2, 3, 3), learnt(1, 2, 3, 3)),
}


@pytest.mark.parametrize("name", LARGE)
def test_results_equal_the_references_on_any_number_of_threads(name, backend):
    function, *args = LARGE[name]()
    with compat.use_backend("reference"):
        expected = outputs_and_gradients(function, args)
    torch.set_num_threads(1)
    actual = outputs_and_gradients(function, args)
    assert_close(actual, expected, rtol=1e-10, atol=1e-10)
    torch.set_num_threads(3)
    assert_close(outputs_and_gradients(function, args), actual, rtol=0, atol=0)


@pytest.mark.parametrize("name", SMALL)
def test_second_derivatives_match_finite_differences(name, backend):
    function, *args = SMALL[name]()
    assert torch.autograd.gradgradcheck(function, args, fast_mode=True)


@pytest.mark.parametrize("name", sorted(SMALL.keys() - {"roi_align_rotated"}))
def test_forward_derivatives_are_left_to_plain_torch(name, backend):
    function, *args = SMALL[name]()
    with compat.use_backend(None):
        assert torch.autograd.gradcheck(function, args, check_forward_ad=True, fast_mode=True)


def test_a_box_overlaps_itself_by_exactly_one(backend):
    boxes = upright(600).float() * 77.7
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]
    assert ops.bbox_overlaps(boxes, boxes).diagonal().eq(1).all()
    assert ops.bbox_overlaps(boxes, boxes, aligned=True).eq(1).all()


@pytest.mark.parametrize("stray", [0, 1e30, inf, nan])
def test_a_box_meets_few_of_the_points_and_misses_none(stray, backend):
    points, boxes = uniform(9000, (-50, 50), (-50, 50), (0, 2))[None], solids(100, 55)[None]
    points[0, ::500, :2], boxes[0, 50, 3], boxes[0, 60, 0] = stray, stray, stray
    with compat.use_backend("reference"):
        expected = ops.points_in_boxes_all(points, boxes), ops.points_in_boxes_part(points, boxes)
    flags, pairs = native().points_in_boxes(points.mT.contiguous(), boxes, False)
    assert_close((flags, ops.points_in_boxes_part(points, boxes)), expected)
    assert 0 < flags.sum() < pairs < flags.numel() / 20


@pytest.mark.parametrize("stray", [0, 1e30, inf, nan])
def test_many_boxes_pool_their_points_in_the_clouds_order(stray, backend):
    points = uniform(2 * 9000, (-12, 12), (-12, 12), (0, 2)).view(2, -1, 3)
    boxes, features = solids(2 * 30, 13).view(2, -1, 7), torch.randn(2, 9000, 1).double()
    points[:, ::500, :2], boxes[:, 5, 3], boxes[:, 6, 0] = stray, 100, stray

    def pooled():
        by_voxel = ops.RoIAwarePool3d((2, 3, 2), 6, "avg")(boxes[1], points[1], features[1])
        return by_voxel, *ops.RoIPointPool3d(100)(points, features, boxes)

    with compat.use_backend("reference"):
        expected = pooled()
    assert_close(pooled(), expected)
