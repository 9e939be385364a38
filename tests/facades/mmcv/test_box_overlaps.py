"""Overlaps of boxes and polygons: worked cases, gradients and bad input."""

import math

import pytest
import torch

from compat.mmcv.ops.bbox import bbox_overlaps
from compat.mmcv.ops.box_iou_quadri import box_iou_quadri
from compat.mmcv.ops.box_iou_rotated import box_iou_rotated
from compat.mmcv.ops.convex_iou import convex_giou, convex_iou
from compat.mmcv.ops.diff_iou_rotated import diff_iou_rotated_2d, diff_iou_rotated_3d
from compat.mmcv.ops.iou3d import boxes_iou3d, boxes_iou_bev, boxes_overlap_bev
from compat.mmcv.ops.min_area_polygons import min_area_polygons
from compat.mmcv.ops.points_in_polygons import points_in_polygons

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
SQUARE = (0, 0, 4, 0, 4, 4, 0, 4)


def rows(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype)


def test_upright_modes_and_offset():
    a, b = rows((0, 0, 2, 2), (1, 1, 1, 1)), rows((1, 0, 5, 2), (1, 1, 1, 1))
    torch.testing.assert_close(bbox_overlaps(a, b), rows((0.2, 0), (0, 0)))
    assert bbox_overlaps(a, b, "iof", aligned=True).tolist() == [0.5, 0]
    torch.testing.assert_close(bbox_overlaps(a, b, aligned=True, offset=1), rows(6 / 18, 1))
    assert bbox_overlaps(torch.tensor([]), b).shape == (0, 2)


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


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((0, 0, 10, 20, 0.7), (0, 0, 10, 22, 0.7), 20 / 22),
        ((0, 0, 30, 30, 1.8), (-6.8160615, 29.2154293, 30, 30, 1.8), 0),
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, math.pi / 4), 0.5**0.5),
        ((1e7, 1e7, 4, 0.01, 1), (1e7, 1e7, 2, 0.01, 1), 0.5),
        ((1, 1, 0, 0, 0), (1, 1, 0, 0, 0), 0),
    ],
)
def test_rotated_pairs(a, b, expected):
    a, b, expected = rows(a), rows(b), pytest.approx(expected, abs=1e-6)
    assert box_iou_rotated(a, b).item() == expected
    assert diff_iou_rotated_2d(a[None], b[None]).item() == expected


def test_the_direction_of_angles():
    bar, dot = rows((0, 0, 10, 1, math.pi / 4)), rows((2, 2, 0.5, 0.5, 0))
    assert box_iou_rotated(dot, bar, "iof").item() == pytest.approx(1)
    assert box_iou_rotated(dot, bar, "iof", clockwise=False).item() == 0


def test_3d_boxes_have_z_at_their_centre():
    a, b = rows((0, 0, 0, 4, 2, 2, 0)), rows((1, 0, 2, 2, 4, 4, math.pi / 2))
    assert boxes_overlap_bev(a, b).item() == pytest.approx(6)
    assert boxes_iou3d(a, b).item() == pytest.approx(6 / 42)
    assert diff_iou_rotated_3d(a[None], b[None]).item() == pytest.approx(6 / 42)
    with pytest.deprecated_call():
        iou = boxes_iou_bev(rows((0, 0, 4, 2, 0)), rows((0, 0, 4, 2, math.pi / 2)))
    assert iou.item() == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        ((0, 0, 4, 0, 6, 4, 2, 4), 0.6),
        ((0, 0, 4, 0, 1, 1, 0, 4), 0.25),
        ((0, 0, 4, 4, 4, 0, 0, 4), 1),
        ((0, 0, 4, 0, 0, 4, 4, 4), 1),
    ],
    ids=["slanted", "concave", "tangled", "tangled_the_other_way"],
)
def test_quadrilaterals_need_not_be_rectangles(corners, expected):
    assert box_iou_quadri(rows(corners), rows(SQUARE)).item() == pytest.approx(expected)


def test_the_smallest_rectangle_has_mmcvs_order_of_corners():
    points = rows((*SQUARE, *[1, 2] * 5))
    assert min_area_polygons(points).tolist() == [[4, 0, 0, 0, 0, 4, 4, 4]]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((0, 0, 4, 2, 0), (1, 0.8, 3, 3, 0)),
        ((0, 0, 4, 2, 0.3), (1, 0.5, 3, 3, 1.1)),
        ((0, 0, 2, 2, math.pi / 4), (1, 0, 2, 6, 0)),
        ((0, 0, 4, 2, 0.3), (9, 9, 1, 1, 0)),
    ],
    ids=["parallel", "turned", "corners_on_a_side", "apart"],
)
def test_rotated_gradients_are_the_derivative(a, b):
    a, b = (rows(box, dtype=torch.float64).requires_grad_() for box in (a, b))
    assert torch.autograd.gradcheck(box_iou_rotated, (a, b))


def test_gradients_stay_small_where_boxes_coincide():
    target = torch.rand(1, 500, 5) + 1
    boxes = (target + 1e-7 * torch.randn(1, 500, 5) * torch.arange(500)[:, None]).requires_grad_()
    diff_iou_rotated_2d(boxes, target).sum().backward()
    assert boxes.grad.abs().max() < 4


def test_convex_giou_returns_its_derivative_even_without_autograd():
    points = (2 * torch.randn(2, 18, dtype=torch.float64)).requires_grad_()
    polygons = rows(SQUARE, SQUARE, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda points: convex_giou(points, polygons)[0], points, fast_mode=True
    )
    with torch.inference_mode():
        _, gradient = convex_giou(points.clone(), polygons.clone())
    convex_giou(points, polygons)[0].sum().backward()
    torch.testing.assert_close(gradient, points.grad)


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


def test_the_corners_of_a_hull_get_its_gradient_and_points_on_its_sides_none():
    """A 3 x 3 grid fills a 2 x 2 square inside a 4 x 4 one, so the GIoU is its area over 16."""
    grid = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2)
    giou, gradient = convex_giou(grid.view(1, 18), torch.tensor([[-2.0, -2, 2, -2, 2, 2, -2, 2]]))
    assert giou.item() == 0.25
    torch.testing.assert_close(gradient.view(9, 2), grid * grid.prod(1, keepdim=True).abs() / 16)
