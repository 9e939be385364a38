"""Holds the calls, waits and memory of `model_calls`, forward and backward, under bounds."""

from typing import NamedTuple

import pytest
from model_calls import CALLS, costs_of

from compat.backends._shared.points import pairs
from compat.backends.portable import _host


class Most(NamedTuple):
    calls: int
    waits: int
    peak: int
    held: int


AT_FULL_SIZE = {
    "masked_conv": Most(7, 0, 30, 1),
    # The product that it never builds would take 110.
    "frustum_pool": Most(165, 1, 46, 12),
    "frustum_unpool": Most(120, 1, 32, 1),
    "furthest_point_sample": Most(4, 1, 2, 1),
    "group_points": Most(9, 1, 150, 3),
    "three_interpolate": Most(30, 1, 180, 1),
    "roiaware_pool3d": Most(135, 4, 55, 2),
    "roipoint_pool3d": Most(40, 0, 110, 1),
    "voxelize": Most(95, 1, 13, 1),
    "voxel_cells": Most(40, 0, 11, 1),
    "dynamic_scatter": Most(125, 4, 120, 30),
    "scatter_reduce": Most(90, 2, 90, 9),
    "scatter_product": Most(280, 1, 145, 135),
    "segment_reduce": Most(110, 2, 80, 18),
    "points_in_polygons": Most(90, 0, 320, 1),
    "min_area_polygons": Most(110, 0, 280, 1),
    "convex_intersection": Most(570, 0, 5, 4),
    "convex_iou": Most(460, 1, 280, 1),
    "convex_giou": Most(800, 0, 90, 1),
    "active_rotated_filter": Most(65, 1, 6, 1),
    "contour_expand": Most(3, 2, 1, 1),
    "pixel_group": Most(6, 5, 1, 1),
    "ball_lists": Most(4, 1, 8, 1),
    "breadth_first_clusters": Most(25, 5, 8, 1),
    "shell_query": Most(4, 2, 2, 1),
    "sde_step": Most(25, 0, 55, 9),
}
# At full size, the simulator takes up to half a minute for one of these.
AT_AN_EIGHTH = {
    "voxel_query": Most(115, 1, 165, 1),
    "stacked_neighbours": Most(85, 3, 7, 1),
    "three_nn_among": Most(62, 3, 80, 1),
    "vector_pool": Most(150, 5, 31, 1),
    "group_rows": Most(9, 1, 62, 1),
    "ungroup_rows": Most(11, 1, 35, 1),
    "ranks_in_groups": Most(7, 0, 1, 1),
    "voxel_pool": Most(14, 0, 32, 1),
    "bev_pool": Most(53, 2, 90, 1),
    "bev_unpool": Most(52, 2, 120, 1),
    "roi_align": Most(230, 2, 60, 5),
    "simple_roi_align": Most(95, 1, 40, 1),
    "roi_pool": Most(160, 2, 9, 1),
    "prroi_pool": Most(290, 2, 65, 13),
    "deform_roi_pool": Most(270, 2, 135, 25),
    "roi_align_rotated": Most(180, 1, 40, 3),
    "riroi_align_rotated": Most(210, 1, 40, 3),
    "bezier_align": Most(300, 2, 40, 1),
    "rotated_feature_align": Most(130, 0, 16, 2),
    "border_align": Most(100, 0, 100, 18),
    "deform_conv": Most(210, 0, 45, 1),
    "carafe": Most(40, 0, 40, 2),
    "furthest_point_sample_with_dist": Most(350, 0, 1, 1),
    "ball_query": Most(25, 0, 50, 1),
    "stacked_ball_query": Most(60, 2, 5, 1),
    "stacked_knn": Most(72, 2, 11, 1),
    "stacked_radius": Most(42, 2, 4, 1),
    "stacked_furthest_point_sample": Most(5, 3, 1, 1),
    "greedy_matching": Most(5, 3, 1, 1),
    "random_walks": Most(330, 0, 1, 1),
    "knn": Most(30, 0, 6, 1),
    "three_nn": Most(25, 0, 18, 1),
    "chamfer_distance": Most(50, 0, 40, 3),
    "assign_score_withk": Most(60, 1, 280, 9),
    "points_in_boxes_all": Most(30, 0, 150, 1),
    "points_in_boxes_part": Most(35, 0, 50, 1),
    "deformable_aggregation": Most(360, 2, 280, 13),
    "geometric_kernel_attention": Most(48, 2, 225, 6),
    "sigmoid_focal_loss": Most(65, 1, 145, 1),
    "softmax_focal_loss": Most(55, 1, 40, 1),
    "psa_mask": Most(40, 0, 30, 1),
    "tin_shift": Most(10, 0, 15, 1),
    "upfirdn2d": Most(11, 0, 6, 1),
    "bias_act": Most(30, 0, 12, 1),
    "filtered_lrelu": Most(85, 0, 240, 1),
    "sync_batch_norm": Most(60, 0, 110, 18),
    "rms_norm": Most(40, 0, 65, 1),
    "layer_norm": Most(18, 0, 35, 1),
    "activation": Most(18, 0, 30, 1),
    "rotary": Most(16, 0, 45, 1),
    "attention": Most(90, 0, 150, 9),
    "weight_gradient": Most(4, 0, 3, 1),
    "moe_route": Most(35, 0, 3, 1),
    "moe_scores": Most(16, 0, 4, 1),
    "moe_balance_loss": Most(9, 0, 1, 1),
    "moe_permute": Most(24, 0, 60, 1),
    "moe_unpermute": Most(24, 0, 42, 1),
    "grouped_matmul": Most(70, 0, 2, 1),
    "grouped_weight_gradient": Most(70, 0, 35, 1),
    "fp8_amax": Most(4, 0, 5, 1),
    "fp8_quantize": Most(25, 0, 55, 1),
    "mxfp8_quantize": Most(50, 0, 65, 1),
    "fp8_tile_quantize": Most(45, 0, 65, 1),
    "fp8_dequantize": Most(30, 0, 3, 1),
    "fp8_matmul": Most(65, 0, 4, 1),
}
ON_THE_HOST = {
    "greedy_matching",
    "stacked_furthest_point_sample",
    "ball_lists",
    "breadth_first_clusters",
    "furthest_point_sample",
    "shell_query",
}


@pytest.mark.parametrize("name", CALLS)
def test_the_costs_stay_within_their_bounds(name):
    if name in ON_THE_HOST and (reason := _host.why_no_compiled_kernels()):
        pytest.skip(reason)
    bounds, shrink = (AT_FULL_SIZE, 1) if name in AT_FULL_SIZE else (AT_AN_EIGHTH, 8)
    costs = costs_of(name, shrink)
    over = [kind for kind, bound in bounds[name]._asdict().items() if getattr(costs, kind) > bound]
    assert over == [], costs


@pytest.mark.parametrize(
    ("name", "waits"), [("ball_lists", 1), ("breadth_first_clusters", 5), ("shell_query", 1)]
)
def test_without_the_cpp_pointcepts_ops_wait_as_often_in_many_parts(name, waits, monkeypatch):
    monkeypatch.setattr(_host, "why_no_compiled_kernels", lambda: "no compiler")
    monkeypatch.setattr(pairs, "_PAIRS_ON_AN_ACCELERATOR", 2**17)
    assert costs_of(name, 100).waits == waits
