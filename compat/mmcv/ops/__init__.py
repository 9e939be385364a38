"""mmcv's ops, one module for each of mmcv's, on every device and with no compiled mmcv."""

# Some of mmcv's names are both a submodule and a function. Importing each here, and not lazily,
# leaves the attribute as the function.
from compat.mmcv.ops.active_rotated_filter import active_rotated_filter
from compat.mmcv.ops.assign_score_withk import assign_score_withk
from compat.mmcv.ops.ball_query import ball_query
from compat.mmcv.ops.bbox import bbox_overlaps
from compat.mmcv.ops.bezier_align import BezierAlign, bezier_align
from compat.mmcv.ops.bias_act import bias_act
from compat.mmcv.ops.border_align import BorderAlign, border_align
from compat.mmcv.ops.box_iou_quadri import box_iou_quadri
from compat.mmcv.ops.box_iou_rotated import box_iou_rotated
from compat.mmcv.ops.carafe import CARAFE, CARAFENaive, CARAFEPack, carafe, carafe_naive
from compat.mmcv.ops.cc_attention import CrissCrossAttention
from compat.mmcv.ops.chamfer_distance import chamfer_distance
from compat.mmcv.ops.contour_expand import contour_expand
from compat.mmcv.ops.conv2d_gradfix import conv2d, conv_transpose2d
from compat.mmcv.ops.convex_iou import convex_giou, convex_iou
from compat.mmcv.ops.corner_pool import CornerPool
from compat.mmcv.ops.correlation import Correlation
from compat.mmcv.ops.deform_conv import DeformConv2d, DeformConv2dPack, deform_conv2d
from compat.mmcv.ops.deform_roi_pool import (
    DeformRoIPool,
    DeformRoIPoolPack,
    ModulatedDeformRoIPoolPack,
    deform_roi_pool,
)
from compat.mmcv.ops.deprecated_wrappers import Conv2d, ConvTranspose2d, Linear, MaxPool2d
from compat.mmcv.ops.diff_iou_rotated import diff_iou_rotated_2d, diff_iou_rotated_3d
from compat.mmcv.ops.filtered_lrelu import filtered_lrelu
from compat.mmcv.ops.focal_loss import (
    SigmoidFocalLoss,
    SoftmaxFocalLoss,
    sigmoid_focal_loss,
    softmax_focal_loss,
)
from compat.mmcv.ops.furthest_point_sample import (
    furthest_point_sample,
    furthest_point_sample_with_dist,
)
from compat.mmcv.ops.fused_bias_leakyrelu import FusedBiasLeakyReLU, fused_bias_leakyrelu
from compat.mmcv.ops.gather_points import gather_points
from compat.mmcv.ops.group_points import GroupAll, QueryAndGroup, grouping_operation
from compat.mmcv.ops.info import get_compiler_version, get_compiling_cuda_version
from compat.mmcv.ops.iou3d import (
    boxes_iou3d,
    boxes_iou_bev,
    boxes_overlap_bev,
    nms3d,
    nms3d_normal,
    nms_bev,
    nms_normal_bev,
)
from compat.mmcv.ops.knn import knn
from compat.mmcv.ops.masked_conv import MaskedConv2d, masked_conv2d
from compat.mmcv.ops.min_area_polygons import min_area_polygons
from compat.mmcv.ops.modulated_deform_conv import (
    ModulatedDeformConv2d,
    ModulatedDeformConv2dPack,
    modulated_deform_conv2d,
)
from compat.mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttention
from compat.mmcv.ops.nms import batched_nms, nms, nms_match, nms_quadri, nms_rotated, soft_nms
from compat.mmcv.ops.pixel_group import pixel_group
from compat.mmcv.ops.point_sample import (
    SimpleRoIAlign,
    point_sample,
    rel_roi_point_to_rel_img_point,
)
from compat.mmcv.ops.points_in_boxes import (
    points_in_boxes_all,
    points_in_boxes_cpu,
    points_in_boxes_part,
)
from compat.mmcv.ops.points_in_polygons import points_in_polygons
from compat.mmcv.ops.points_sampler import PointsSampler
from compat.mmcv.ops.prroi_pool import PrRoIPool, prroi_pool
from compat.mmcv.ops.psa_mask import PSAMask
from compat.mmcv.ops.riroi_align_rotated import RiRoIAlignRotated, riroi_align_rotated
from compat.mmcv.ops.roi_align import RoIAlign, roi_align
from compat.mmcv.ops.roi_align_rotated import RoIAlignRotated, roi_align_rotated
from compat.mmcv.ops.roi_pool import RoIPool, roi_pool
from compat.mmcv.ops.roiaware_pool3d import RoIAwarePool3d
from compat.mmcv.ops.roipoint_pool3d import RoIPointPool3d
from compat.mmcv.ops.rotated_feature_align import rotated_feature_align
from compat.mmcv.ops.saconv import SAConv2d
from compat.mmcv.ops.scatter_points import DynamicScatter, dynamic_scatter
from compat.mmcv.ops.sparse_conv import (
    SparseConv2d,
    SparseConv3d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from compat.mmcv.ops.sparse_modules import SparseModule, SparseSequential
from compat.mmcv.ops.sparse_pool import SparseMaxPool2d, SparseMaxPool3d
from compat.mmcv.ops.sparse_structure import SparseConvTensor, scatter_nd
from compat.mmcv.ops.sync_bn import SyncBatchNorm
from compat.mmcv.ops.three_interpolate import three_interpolate
from compat.mmcv.ops.three_nn import three_nn
from compat.mmcv.ops.tin_shift import TINShift, tin_shift
from compat.mmcv.ops.upfirdn2d import filter2d, upfirdn2d, upsample2d
from compat.mmcv.ops.voxelize import Voxelization, voxelization

__all__ = [
    "CARAFE",
    "BezierAlign",
    "BorderAlign",
    "CARAFENaive",
    "CARAFEPack",
    "Conv2d",
    "ConvTranspose2d",
    "CornerPool",
    "Correlation",
    "CrissCrossAttention",
    "DeformConv2d",
    "DeformConv2dPack",
    "DeformRoIPool",
    "DeformRoIPoolPack",
    "DynamicScatter",
    "FusedBiasLeakyReLU",
    "GroupAll",
    "Linear",
    "MaskedConv2d",
    "MaxPool2d",
    "ModulatedDeformConv2d",
    "ModulatedDeformConv2dPack",
    "ModulatedDeformRoIPoolPack",
    "MultiScaleDeformableAttention",
    "PSAMask",
    "PointsSampler",
    "PrRoIPool",
    "QueryAndGroup",
    "RiRoIAlignRotated",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIAwarePool3d",
    "RoIPointPool3d",
    "RoIPool",
    "SAConv2d",
    "SigmoidFocalLoss",
    "SimpleRoIAlign",
    "SoftmaxFocalLoss",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "SyncBatchNorm",
    "TINShift",
    "Voxelization",
    "active_rotated_filter",
    "assign_score_withk",
    "ball_query",
    "batched_nms",
    "bbox_overlaps",
    "bezier_align",
    "bias_act",
    "border_align",
    "box_iou_quadri",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_iou_bev",
    "boxes_overlap_bev",
    "carafe",
    "carafe_naive",
    "chamfer_distance",
    "contour_expand",
    "conv2d",
    "conv_transpose2d",
    "convex_giou",
    "convex_iou",
    "deform_conv2d",
    "deform_roi_pool",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "dynamic_scatter",
    "filter2d",
    "filtered_lrelu",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "fused_bias_leakyrelu",
    "gather_points",
    "get_compiler_version",
    "get_compiling_cuda_version",
    "grouping_operation",
    "knn",
    "masked_conv2d",
    "min_area_polygons",
    "modulated_deform_conv2d",
    "nms",
    "nms3d",
    "nms3d_normal",
    "nms_bev",
    "nms_match",
    "nms_normal_bev",
    "nms_quadri",
    "nms_rotated",
    "pixel_group",
    "point_sample",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
    "points_in_polygons",
    "prroi_pool",
    "rel_roi_point_to_rel_img_point",
    "riroi_align_rotated",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "rotated_feature_align",
    "scatter_nd",
    "sigmoid_focal_loss",
    "soft_nms",
    "softmax_focal_loss",
    "three_interpolate",
    "three_nn",
    "tin_shift",
    "upfirdn2d",
    "upsample2d",
    "voxelization",
]
