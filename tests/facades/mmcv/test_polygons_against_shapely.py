"""Seeded polygons on a coarse grid, so that many share sides, touch, nest or have no area.

Each grid is then turned and moved, which leaves those contacts to rounding.
"""

import math

import pytest
import torch

from compat.mmcv.ops.box_iou_quadri import box_iou_quadri
from compat.mmcv.ops.box_iou_rotated import box_iou_rotated
from compat.mmcv.ops.convex_iou import convex_giou, convex_iou
from compat.mmcv.ops.min_area_polygons import min_area_polygons
from compat.mmcv.ops.points_in_polygons import points_in_polygons

pytestmark = [
    pytest.mark.oracle("shapely"),
    pytest.mark.usefixtures("backend"),
    pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str),
    pytest.mark.parametrize(("angle", "shift"), [(0, 0), (0.7, 0), (1e-6, 0), (1.8, 1e4)]),
]


@pytest.fixture
def shapely():
    import shapely

    return shapely


def turn(points, angle):
    turned = torch.view_as_complex(points) * torch.exp(1j * torch.as_tensor(angle, dtype=float))
    return torch.view_as_real(turned)


@pytest.fixture
def grid(angle, shift, dtype):
    def draw(*shape):
        return (turn(torch.randint(5, (*shape, 2)).double(), angle) + shift).to(dtype)

    return draw


@pytest.fixture
def quadrilaterals(grid, shapely):
    """Convex and concave ones, in both directions."""
    corners = grid(90, 4)
    polygons = shapely.polygons(corners.double().numpy())
    simple = shapely.is_valid(polygons) & (shapely.area(polygons) > 0.1)
    # Where a corner nearly lies on another side, rounding decides whether the sides cross.
    for index in range(4):
        others = corners.double().roll(-index, 1).numpy()
        gap = shapely.distance(shapely.points(others[:, 0]), shapely.linestrings(others[:, 1:]))
        simple &= (gap > 0.01) | (gap == 0)
    return corners[simple].flatten(1), polygons[simple]


def overlap(shapely, first, second, shift):
    """Shared and united areas. Without a grid to snap to, GEOS itself fails on such pairs."""
    first, second = (shapely.transform(each, lambda xy: xy - shift) for each in (first, second))
    shared = torch.tensor(shapely.area(shapely.intersection(first, second, grid_size=1e-12)))
    return shared, torch.tensor(shapely.area(first) + shapely.area(second)) - shared


def assert_near(actual, expected):
    tolerance = 3e-6 if actual.dtype == torch.float32 else 1e-10
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)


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


def test_quadrilaterals(shapely, quadrilaterals, shift):
    rows, polygons = quadrilaterals
    shared, union = overlap(shapely, polygons[:, None], polygons, shift)
    assert_near(box_iou_quadri(rows, rows), shared / union)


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


def test_points_in_polygons(shapely, grid, quadrilaterals, angle):
    rows, polygons = quadrilaterals
    points = grid(50)
    dots = shapely.points(points.double().numpy())[:, None]
    clear = torch.tensor(shapely.distance(dots, shapely.boundary(polygons)) > 1e-5) | (angle == 0)
    expected = torch.tensor(shapely.contains(polygons, dots)).float()
    torch.testing.assert_close(points_in_polygons(points, rows)[clear], expected[clear])
