"""The C++ point kernels over several blocks and tasks, which no parity sample reaches."""

import pytest
import torch

import compat
from compat._ops.points import box_pool as point_roi_pool
from compat._ops.points import furthest
from compat._ops.points import gather as point_gather
from compat._ops.points import in_boxes as points_in_boxes
from compat._ops.points import search as point_search
from compat._ops.scatter import dynamic as dynamic_voxels
from compat._ops.voxels.voxelize import make_voxel_grid, voxel_cells

pytestmark = pytest.mark.only_backend("cpu")


def results():
    torch.manual_seed(0)
    # Whole coordinates and upright boxes, so that there are ties but no rounding.
    points, centres = torch.randint(12, (2, 700, 3)).float(), torch.randint(12, (2, 90, 3)).float()
    boxes = torch.cat([centres[:, :9], torch.tensor([8.0, 4, 4, 0]).expand(2, 9, 4)], 2)
    points[:, 3::131, 1], points[:, 9::257, 2] = torch.nan, torch.inf
    features = torch.randint(5, (2, 700, 70)).float()
    table = (points[:, None, :300] - points[:, :300, None]).square().sum(3)
    cells = voxel_cells(points[0], make_voxel_grid([1, 2, 1], [1, 0, 0, 9, 8, 11]))
    balls = point_search.ball_query(points, centres, 1, 3, 40)
    return [
        cells,
        balls,
        dynamic_voxels.dynamic_scatter(features[0], cells, "max"),
        dynamic_voxels.dynamic_scatter(features[0], cells.long() * 2**40, "mean"),
        points_in_boxes.points_in_boxes_all(points, boxes),
        points_in_boxes.points_in_boxes_part(points, boxes),
        point_search.knn(points, centres, 5),
        point_search.knn(points, centres[:, :3], 699),
        point_search.chamfer_distance(points[..., :2], centres[..., :2]),
        furthest.furthest_point_sample(points, 40),
        furthest.furthest_point_sample_with_dist(table, 40),
        point_gather.group_points(features.mT, balls),
        point_gather.three_interpolate(features.mT, balls[..., :3], centres),
        point_roi_pool.roiaware_pool3d(boxes[0], points[0], features[0], 2, 5, "max"),
        point_roi_pool.roipoint_pool3d(points, features, boxes, 30),
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_results_equal_the_references(threads, backend):
    with compat.use_backend("reference"):
        expected = results()
    torch.set_num_threads(threads)
    torch.testing.assert_close(results(), expected, rtol=0, atol=0, equal_nan=True)


def test_interpolation_has_a_second_derivative(backend):
    features, weight = (torch.randn(1, 2, 3).double().requires_grad_() for _ in range(2))
    arguments = features, torch.randint(3, (1, 2, 3)), weight
    assert torch.autograd.gradgradcheck(point_gather.three_interpolate, arguments)
