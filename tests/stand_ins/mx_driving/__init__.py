"""A stand-in for mx_driving. Like the real one, importing it patches torch."""

import logging

from torch_npu.contrib import transfer_to_npu  # noqa: F401

from . import _C  # noqa: F401
from .ops import boxes_overlap_bev, sparse_functional  # noqa: F401
from .ops.assign_score_withk import assign_score_withk
from .ops.deform_conv2d import deform_conv2d, modulated_deform_conv2d
from .ops.furthest_point_sampling import furthest_point_sampling
from .ops.group_points import group_points, three_interpolate
from .ops.multi_scale_deformable_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn,
)
from .ops.points import (
    furthest_point_sample_with_dist,
    knn,
    points_in_boxes_all,
    radius,
    voxelization,
)
from .ops.roi_align_rotated import roi_align_rotated
from .ops.sampling import deformable_aggregation, geometric_kernel_attention
from .ops.scatter_max import scatter_max
from .ops.scatter_sums import scatter_add, scatter_mean
from .ops.sigmoid_focal_loss import sigmoid_focal_loss

__all__ = [
    "MultiScaleDeformableAttnFunction",
    "assign_score_withk",
    "deform_conv2d",
    "deformable_aggregation",
    "furthest_point_sample_with_dist",
    "furthest_point_sampling",
    "geometric_kernel_attention",
    "group_points",
    "knn",
    "modulated_deform_conv2d",
    "multi_scale_deformable_attn",
    "points_in_boxes_all",
    "radius",
    "roi_align_rotated",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "sigmoid_focal_loss",
    "three_interpolate",
    "voxelization",
]

logging.basicConfig(level=logging.INFO)
