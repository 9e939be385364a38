"""Hulls, smallest rectangles and points in polygons, against shapely and hand-worked cases."""

import math

import pytest
import torch

from compat.mmcv.ops.convex_iou import convex_giou, convex_iou
from compat.mmcv.ops.diff_iou_rotated import box2corners, oriented_box_intersection_2d
from compat.mmcv.ops.min_area_polygons import min_area_polygons
from compat.mmcv.ops.points_in_polygons import points_in_polygons

from .grids import assert_near, on_every_grid, overlap, turn
from .helpers import SQUARE, rows

pytestmark = pytest.mark.usefixtures("backend")


def test_the_smallest_rectangle_has_mmcvs_order_of_corners():
    points = rows((*SQUARE, *[1, 2] * 5))
    assert min_area_polygons(points).tolist() == [[4, 0, 0, 0, 0, 4, 4, 4]]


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


def test_the_corners_of_a_hull_get_its_gradient_and_points_on_its_sides_none():
    """A 3 x 3 grid fills a 2 x 2 square inside a 4 x 4 one, so the GIoU is its area over 16."""
    grid = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2)
    giou, gradient = convex_giou(grid.view(1, 18), torch.tensor([[-2.0, -2, 2, -2, 2, 2, -2, 2]]))
    assert giou.item() == 0.25
    torch.testing.assert_close(gradient.view(9, 2), grid * grid.prod(1, keepdim=True).abs() / 16)


@pytest.mark.verifies("convex_iou", "convex_giou")
@on_every_grid
def test_convex_hulls(shapely, grid, quadrilaterals, shift):
    rows, polygons = quadrilaterals
    points = grid(len(rows), 9)
    hulls = shapely.convex_hull(shapely.multipoints(points.double().numpy()))
    shared, union = overlap(shapely, hulls[:, None], polygons, shift)
    assert_near(convex_iou(points.flatten(1), rows), shared / union)

    both = torch.cat([points, rows.unflatten(1, (4, 2))], 1).double() - shift
    around = torch.tensor(shapely.area(shapely.convex_hull(shapely.multipoints(both.numpy()))))
    giou, gradient = convex_giou(points.flatten(1), rows)
    assert_near(giou, (shared / union).diag() - 1 + union.diag() / around)
    assert gradient.abs().max() < 10


@pytest.mark.verifies("min_area_polygons")
@on_every_grid
def test_smallest_rectangles(shapely, grid, shift, dtype):
    points = grid(60, 9)
    points[:10, 2:], points[10] = points[:10, :1], points[10, 0].clone()  # Lines, and one point.
    corners = min_area_polygons(points.flatten(1)).unflatten(1, (4, 2)).double() - shift
    points = (points.double() - shift).numpy()
    rounding = 4 * torch.finfo(dtype).eps * (shift + 8)
    found = shapely.convex_hull(shapely.multipoints(corners.numpy()))
    assert shapely.distance(found[:, None], shapely.points(points)).max() <= rounding
    # The smallest rectangle lies along the line through some two of the points.
    spokes = torch.view_as_complex(torch.tensor(points))
    turns = (spokes[:, :, None] - spokes[:, None]).flatten(1).angle()
    local = turn(torch.tensor(points)[:, None], -turns[..., None])
    smallest = (local.amax(2) - local.amin(2)).prod(2).amin(1)
    assert (torch.tensor(shapely.area(found)) - smallest).abs().max() <= 8 * rounding


@pytest.mark.verifies("points_in_polygons")
@on_every_grid
def test_points_in_polygons(shapely, grid, quadrilaterals, angle):
    rows, polygons = quadrilaterals
    points = grid(50)
    dots = shapely.points(points.double().numpy())[:, None]
    clear = torch.tensor(shapely.distance(dots, shapely.boundary(polygons)) > 1e-5) | (angle == 0)
    expected = torch.tensor(shapely.contains(polygons, dots)).float()
    torch.testing.assert_close(points_in_polygons(points, rows)[clear], expected[clear])


@pytest.mark.verifies("convex_intersection")
@pytest.mark.parametrize(
    ("first", "second", "area"),
    [
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, math.pi / 4), 8 * (math.sqrt(2) - 1)),
        ((50, 9, 10, 20, 0.7), (50, 9, 10, 22, 0.7), 200),
        ((0, 0, 2, 2, 0), (1, 1, 2, 2, 0), 1),
        ((0, 0, 2, 2, 0), (2, 0, 2, 2, 0), 0),
        ((0, 0, 2, 2, 0), (0, 0, 0, 2, 0), 0),
    ],
)
def test_an_intersection_and_its_outline_in_either_direction(first, second, area):
    a, b = (box2corners(torch.tensor([[box]], dtype=torch.float64)) for box in (first, second))
    for pair in [(a, b), (b.flip(2), a), (a, b.flip(2))]:
        actual, ring = oriented_box_intersection_2d(*pair)
        x, y = ring[0, 0].T
        assert ring.shape == (1, 1, 9, 2)
        assert actual.item() == pytest.approx(area)
        assert (x[:-1] @ y[1:] - y[:-1] @ x[1:]).item() / 2 == pytest.approx(area)
        assert ring.any() == (area > 0)


def test_an_outline_is_closed_and_then_padded():
    squares = box2corners(torch.tensor([[[2.0, 2, 2, 2, 0]], [[3, 3, 2, 2, 0]]]))
    ring = oriented_box_intersection_2d(*squares.split(1))[1]
    assert ring[0, 0].tolist() == [[3, 3], [2, 3], [2, 2], [3, 2], [3, 3]] + [[0, 0]] * 4


def test_an_intersection_has_the_derivative_and_is_nan_for_a_broken_box():
    def area(boxes):
        return oriented_box_intersection_2d(*box2corners(boxes).split(1))[0]

    boxes = torch.rand(2, 3, 5, dtype=torch.float64) + torch.tensor([0, 0, 2, 3, 0])
    assert torch.autograd.gradcheck(area, boxes.clone().requires_grad_(), fast_mode=True)
    boxes[1, 2, 0] = math.inf
    assert area(boxes).isnan().tolist() == [[False, False, True]]
