"""The ops, layers and patcher of Ascend's mx_driving, on any device.

Importing it patches nothing in torch.
"""

from compat.mx_driving import modules, ops, patcher
from compat.mx_driving.modules.roi_point_pool_3d import RoIPointPool3d
from compat.mx_driving.modules.sparse_conv import (
    SparseConv3d,
    SparseConvolution,
    SparseInverseConv3d,
    SubMConv3d,
)
from compat.mx_driving.modules.sparse_modules import (
    SparseConvTensor,
    SparseModule,
    SparseSequential,
)
from compat.mx_driving.modules.voxelization import Voxelization
from compat.mx_driving.ops.assign_score_withk import assign_score_withk
from compat.mx_driving.ops.bev_pool import bev_pool
from compat.mx_driving.ops.bev_pool_v2 import bev_pool_v2
from compat.mx_driving.ops.bev_pool_v3 import bev_pool_v3
from compat.mx_driving.ops.border_align import border_align
from compat.mx_driving.ops.box_iou import box_iou_quadri, box_iou_rotated
from compat.mx_driving.ops.boxes_overlap_bev import (
    boxes_iou_bev,
    boxes_overlap_bev,
    npu_boxes_overlap_bev,
)
from compat.mx_driving.ops.cal_anchors_heading import cal_anchors_heading
from compat.mx_driving.ops.cartesian_to_frenet import cartesian_to_frenet
from compat.mx_driving.ops.cylinder_query import cylinder_query
from compat.mx_driving.ops.deform_conv2d import DeformConv2dFunction, deform_conv2d
from compat.mx_driving.ops.diff_iou_rotated import diff_iou_rotated_2d
from compat.mx_driving.ops.furthest_point_sampling import furthest_point_sampling
from compat.mx_driving.ops.furthest_point_sampling_with_dist import furthest_point_sample_with_dist
from compat.mx_driving.ops.fused_adamw_custom import fused_adamw_custom
from compat.mx_driving.ops.fused_bias_leaky_relu import npu_fused_bias_leaky_relu
from compat.mx_driving.ops.geometric_kernel_attention import geometric_kernel_attention
from compat.mx_driving.ops.graph_softmax import graph_softmax
from compat.mx_driving.ops.grid_sampler2d_v2 import grid_sampler2d_v2
from compat.mx_driving.ops.grid_sampler3d_v1 import grid_sampler3d_v1
from compat.mx_driving.ops.group_points import group_points
from compat.mx_driving.ops.hungarian_match import hungarian_match
from compat.mx_driving.ops.hypot import hypot
from compat.mx_driving.ops.knn import knn
from compat.mx_driving.ops.modulated_deform_conv2d import (
    ModulatedDeformConv2dFunction,
    modulated_deform_conv2d,
)
from compat.mx_driving.ops.multi_scale_deformable_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn,
    npu_multi_scale_deformable_attn_function,
)
from compat.mx_driving.ops.nms3d import nms3d
from compat.mx_driving.ops.nms3d_normal import nms3d_normal
from compat.mx_driving.ops.nms3d_on_sight import nms3d_on_sight
from compat.mx_driving.ops.nms_rotated_dist import NmsRotatedDistModel, nms_rotated_dist
from compat.mx_driving.ops.npu_add_relu import npu_add_relu
from compat.mx_driving.ops.npu_assign_target_of_single_head import npu_assign_target_of_single_head
from compat.mx_driving.ops.npu_batch_matmul import npu_batch_matmul
from compat.mx_driving.ops.npu_deformable_aggregation import (
    deformable_aggregation,
    npu_deformable_aggregation,
)
from compat.mx_driving.ops.npu_draw_gaussian_to_heatmap import npu_draw_gaussian_to_heatmap
from compat.mx_driving.ops.npu_dynamic_scatter import dynamic_scatter, npu_dynamic_scatter
from compat.mx_driving.ops.npu_fake_tensor_quant import (
    npu_fake_tensor_quant,
    npu_fake_tensor_quant_inplace,
    npu_fake_tensor_quant_with_axis,
)
from compat.mx_driving.ops.npu_fft_conv1d import FftConv1dFunction, npu_fft_conv1d
from compat.mx_driving.ops.npu_gaussian import npu_gaussian
from compat.mx_driving.ops.npu_index_select import npu_index_select
from compat.mx_driving.ops.npu_max_pool2d import npu_max_pool2d
from compat.mx_driving.ops.npu_points_in_box import npu_points_in_box, points_in_box
from compat.mx_driving.ops.npu_points_in_box_all import npu_points_in_box_all, points_in_boxes_all
from compat.mx_driving.ops.npu_unique import npu_unique
from compat.mx_driving.ops.pixel_group import pixel_group
from compat.mx_driving.ops.radius import radius
from compat.mx_driving.ops.roi_align_rotated import roi_align_rotated
from compat.mx_driving.ops.roiaware_pool3d import roiaware_pool3d
from compat.mx_driving.ops.roipoint_pool3d import roipoint_pool3d
from compat.mx_driving.ops.rotated_iou import npu_rotated_iou
from compat.mx_driving.ops.rotated_overlaps import npu_rotated_overlaps
from compat.mx_driving.ops.scatter_add import scatter_add
from compat.mx_driving.ops.scatter_max import scatter_max
from compat.mx_driving.ops.scatter_mean import scatter_mean
from compat.mx_driving.ops.sigmoid_focal_loss import sigmoid_focal_loss
from compat.mx_driving.ops.three_interpolate import three_interpolate
from compat.mx_driving.ops.three_nn import three_nn
from compat.mx_driving.ops.unique_voxel import unique_voxel
from compat.mx_driving.ops.voxel_pooling_train import npu_voxel_pooling_train
from compat.mx_driving.ops.voxelization import voxelization
from compat.mx_driving.patcher import default_patcher_builder, patch_mmcv_version

__all__ = [
    "DeformConv2dFunction",
    "FftConv1dFunction",
    "ModulatedDeformConv2dFunction",
    "MultiScaleDeformableAttnFunction",
    "NmsRotatedDistModel",
    "RoIPointPool3d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvolution",
    "SparseInverseConv3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv3d",
    "Voxelization",
    "assign_score_withk",
    "bev_pool",
    "bev_pool_v2",
    "bev_pool_v3",
    "border_align",
    "box_iou_quadri",
    "box_iou_rotated",
    "boxes_iou_bev",
    "boxes_overlap_bev",
    "cal_anchors_heading",
    "cartesian_to_frenet",
    "cylinder_query",
    "default_patcher_builder",
    "deform_conv2d",
    "deformable_aggregation",
    "diff_iou_rotated_2d",
    "dynamic_scatter",
    "furthest_point_sample_with_dist",
    "furthest_point_sampling",
    "fused_adamw_custom",
    "geometric_kernel_attention",
    "graph_softmax",
    "grid_sampler2d_v2",
    "grid_sampler3d_v1",
    "group_points",
    "hungarian_match",
    "hypot",
    "knn",
    "modulated_deform_conv2d",
    "modules",
    "multi_scale_deformable_attn",
    "nms3d",
    "nms3d_normal",
    "nms3d_on_sight",
    "nms_rotated_dist",
    "npu_add_relu",
    "npu_assign_target_of_single_head",
    "npu_batch_matmul",
    "npu_boxes_overlap_bev",
    "npu_deformable_aggregation",
    "npu_draw_gaussian_to_heatmap",
    "npu_dynamic_scatter",
    "npu_fake_tensor_quant",
    "npu_fake_tensor_quant_inplace",
    "npu_fake_tensor_quant_with_axis",
    "npu_fft_conv1d",
    "npu_fused_bias_leaky_relu",
    "npu_gaussian",
    "npu_index_select",
    "npu_max_pool2d",
    "npu_multi_scale_deformable_attn_function",
    "npu_points_in_box",
    "npu_points_in_box_all",
    "npu_rotated_iou",
    "npu_rotated_overlaps",
    "npu_unique",
    "npu_voxel_pooling_train",
    "ops",
    "patch_mmcv_version",
    "patcher",
    "pixel_group",
    "points_in_box",
    "points_in_boxes_all",
    "radius",
    "roi_align_rotated",
    "roiaware_pool3d",
    "roipoint_pool3d",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "sigmoid_focal_loss",
    "three_interpolate",
    "three_nn",
    "unique_voxel",
    "voxelization",
]
