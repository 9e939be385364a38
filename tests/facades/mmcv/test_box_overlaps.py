"""What all of mmcv's overlaps of boxes and polygons do with extreme and bad input."""

import math

import pytest
import torch

from compat.mmcv.ops.bbox import bbox_overlaps
from compat.mmcv.ops.box_iou_quadri import box_iou_quadri
from compat.mmcv.ops.box_iou_rotated import box_iou_rotated
from compat.mmcv.ops.convex_iou import convex_giou, convex_iou
from compat.mmcv.ops.diff_iou_rotated import diff_iou_rotated_2d
from compat.mmcv.ops.iou3d import boxes_iou3d, boxes_overlap_bev
from compat.mmcv.ops.min_area_polygons import min_area_polygons
from compat.mmcv.ops.points_in_polygons import points_in_polygons

from ...ops.boxes.helpers import SQUARE, rows

pytestmark = pytest.mark.usefixtures("backend")


TABLES = [
    (bbox_overlaps, 4, 4),
    (box_iou_rotated, 5, 5),
    (boxes_iou3d, 7, 7),
    (boxes_overlap_bev, 7, 7),
    (box_iou_quadri, 8, 8),
    (convex_iou, 18, 8),
    (points_in_polygons, 2, 8),
]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_large_areas_do_not_overflow_under_autocast(dtype):
    for function, box in [
        (bbox_overlaps, (0, 0, 300, 300)),
        (box_iou_rotated, (0, 0, 300, 300, 1)),
        (box_iou_quadri, [100 * value for value in SQUARE]),
    ]:
        with torch.autocast("cpu"):
            iou = function(rows(box, dtype=dtype), rows(box, dtype=dtype))
        torch.testing.assert_close(iou, rows((1,), dtype=dtype))


@pytest.mark.parametrize(("function", "left", "right"), TABLES)
def test_empty_and_broken_boxes(function, left, right):
    a, b = torch.rand(6, left), torch.rand(4, right)
    assert function(a[:0], b).shape == (0, 4)
    assert function(a, b[:0]).shape == (6, 0)
    expected = function(a, b)
    a[0, 0], a[1, 1], a[2], b[0, -1] = math.nan, math.inf, 3e38, -math.inf
    torch.testing.assert_close(function(a, b)[3:, 1:], expected[3:, 1:])


def test_a_diverged_box_shows_in_the_loss():
    points = torch.rand(2, 18)
    points[0, 7] = math.nan
    for result in (
        diff_iou_rotated_2d(points[None, :, 7:12], torch.rand(1, 2, 5))[0],
        convex_giou(points, rows(SQUARE, SQUARE))[0],
        min_area_polygons(points)[:, 0],
    ):
        assert result.isnan().tolist() == [True, False]


@pytest.mark.parametrize(("function", "left", "right"), TABLES)
def test_bad_boxes_are_named(function, left, right):
    first, second = function.__code__.co_varnames[:2]
    with pytest.raises(ValueError, match=f"{second} must have shape"):
        function(torch.rand(2, left), torch.rand(2, right + 1))
    with pytest.raises(TypeError, match=f"{first} must have dtype"):
        function(torch.ones(2, left, dtype=torch.int64), torch.rand(2, right))


def test_bad_options_are_named():
    boxes = torch.rand(3, 5)
    with pytest.raises(ValueError, match="mode"):
        box_iou_rotated(boxes, boxes, "giou")
    with pytest.raises(ValueError, match="bboxes2"):
        box_iou_rotated(boxes, boxes[:2], aligned=True)
    with pytest.raises(ValueError, match="offset"):
        bbox_overlaps(boxes[:, :4], boxes[:, :4], offset=2)
    with pytest.raises(ValueError, match="box2"):
        diff_iou_rotated_2d(boxes[None], boxes[:, None])
