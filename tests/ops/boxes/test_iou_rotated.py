"""Overlaps of rotated boxes and quadrilaterals, against shapely and hand-worked cases."""

import math

import pytest
import torch

from compat.mmcv.ops.box_iou_quadri import box_iou_quadri
from compat.mmcv.ops.box_iou_rotated import box_iou_rotated
from compat.mmcv.ops.diff_iou_rotated import diff_iou_rotated_2d, diff_iou_rotated_3d
from compat.mmcv.ops.iou3d import boxes_iou3d, boxes_iou_bev, boxes_overlap_bev

from .grids import assert_near, on_every_grid, overlap, turn
from .helpers import SQUARE, rows

pytestmark = pytest.mark.usefixtures("backend")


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


@pytest.mark.verifies("box_iou_3d")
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


@pytest.mark.verifies("box_iou_rotated")
@on_every_grid
def test_rotated_boxes(shapely, grid, angle, shift, dtype):
    angles = angle + torch.tensor([0, 0, 2, 4, -2, 1.0]).double().repeat(8) * math.pi / 4
    boxes = torch.cat([grid(48), torch.randint(7, (48, 2)), angles[:, None]], 1).to(dtype)
    exact = boxes.double()
    signs = torch.tensor([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    corners = exact[:, None, :2] - shift + turn(signs * exact[:, None, 2:4] / 2, exact[:, 4:])
    solid = (boxes[:, 2:4] > 0).all(1)
    polygons = shapely.polygons(corners[solid].numpy())
    shared, union = overlap(shapely, polygons[:, None], polygons, 0)
    iou, iof = box_iou_rotated(boxes, boxes), box_iou_rotated(boxes[solid], boxes[solid], "iof")
    assert_near(iou[solid][:, solid], shared / union)
    assert_near(iof, shared / exact[solid, 2:4].prod(1, keepdim=True))
    assert not iou[~solid].any()
    assert not iou[:, ~solid].any()
    assert 0 <= iou.min() <= iou.max() <= 1


@pytest.mark.verifies("box_iou_quadri")
@on_every_grid
def test_quadrilaterals(shapely, quadrilaterals, shift):
    rows, polygons = quadrilaterals
    shared, union = overlap(shapely, polygons[:, None], polygons, shift)
    assert_near(box_iou_quadri(rows, rows), shared / union)
