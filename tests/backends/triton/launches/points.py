"""Calls that launch every kernel of point searches and voxels."""

import torch

from compat._ops.points import furthest
from compat._ops.points import search as point_search
from compat._ops.points.in_boxes import points_in_boxes_all, points_in_boxes_part
from compat._ops.voxels.voxelize import make_voxel_grid, voxel_cells, voxelize


def work(learning, train):
    cloud, boxes = torch.zeros(1, 9000, 3), torch.zeros(1, 1, 7)
    furthest.furthest_point_sample(cloud, 2)
    furthest.furthest_point_sample(torch.zeros(1, 100_000, 3), 1000)
    furthest.furthest_point_sample_with_dist(torch.zeros(1, 1, 1, dtype=torch.half), 1)
    point_search.ball_query(cloud, cloud, 0.1, 0.2, 1)
    counts = torch.full((1,), 9000, dtype=torch.int32)
    point_search.stacked_ball_query(cloud[0], cloud[0], counts, counts, 0, 0.2, 1)
    point_search.stacked_radius(cloud[0], cloud[0], counts, counts, 0.2, 1)
    point_search.stacked_knn(cloud[0], cloud[0], counts, counts, 16)
    point_search.knn(cloud, cloud, 40)
    point_search.three_nn(cloud, cloud)
    points_in_boxes_all(cloud, boxes)
    points_in_boxes_part(cloud, boxes)
    voxel_cells(cloud[0].half(), make_voxel_grid([1], [0, 1]))
    voxelize(cloud[0, :1], make_voxel_grid([1, 1, 1], [0, 0, 0, 1, 1, 1]), 1, 1)
