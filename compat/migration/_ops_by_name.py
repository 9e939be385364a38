"""Which ops the original libraries' classes and functions run. A namesake needs no entry."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

_CONVOLUTIONS = (
    "SparseConv?d SparseConvTranspose?d SparseInverseConv?d SubMConv?d SparseConvolution"
)
_ATTENTION = "MultiScaleDeformableAtt* *multi_scale_deformable_attn* ms_deform_attn_*"
_MMCV = {
    "ball_query": "QueryAndGroup",
    "bezier_align": "BezierAlign",
    "bias_act": "FusedBiasLeakyReLU fused_bias_leakyrelu",
    "border_align": "BorderAlign",
    "box_iou": "bbox_overlaps",
    "box_iou_3d": "boxes_iou3d diff_iou_rotated_3d",
    "box_iou_rotated": "boxes_iou_bev boxes_overlap_bev diff_iou_rotated_2d",
    "carafe": "CARAFE CARAFENaive CARAFEPack carafe_naive",
    "correlation": "Correlation",
    "deform_conv": "DeformConv2d DeformConv2dPack deform_conv2d ModulatedDeformConv2d "
    "ModulatedDeformConv2dPack modulated_deform_conv2d SAConv2d",
    "deform_roi_pool": "DeformRoIPool DeformRoIPoolPack ModulatedDeformRoIPoolPack",
    "deformable_attention": _ATTENTION,
    "dynamic_scatter": "DynamicScatter dynamic_point_to_voxel_*",
    "furthest_point_sample": "PointsSampler",
    "group_points": "gather_points grouping_operation QueryAndGroup",
    "masked_conv": "MaskedConv2d masked_conv2d",
    "nms": "batched_nms nms3d_normal nms_normal_bev",
    "nms_rotated": "nms3d nms_bev iou3d_nms3d_forward",
    "points_in_boxes_all": "points_in_boxes_cpu",
    "prroi_pool": "PrRoIPool",
    "psa_mask": "PSAMask",
    "riroi_align_rotated": "RiRoIAlignRotated",
    "roi_align": "RoIAlign",
    "roi_align_rotated": "RoIAlignRotated",
    "roi_pool": "RoIPool",
    "roiaware_pool3d": "RoIAwarePool3d",
    "roipoint_pool3d": "RoIPointPool3d",
    "sigmoid_focal_loss": "SigmoidFocalLoss",
    "simple_roi_align": "SimpleRoIAlign",
    "softmax_focal_loss": "SoftmaxFocalLoss",
    "sparse_conv": _CONVOLUTIONS,
    "sparse_max_pool": "SparseMaxPool?d",
    "stacked_ball_query": "ball_query BallQuery",
    "sync_batch_norm": "SyncBatchNorm",
    "tin_shift": "TINShift",
    "upfirdn2d": "filter2d upsample2d",
    "voxel_cells": "Voxelization voxelization dynamic_voxelize_forward",
    "voxelize": "Voxelization voxelization hard_voxelize_forward",
}
_FP8 = "Linear BasicLinear LayerNormLinear LayerNormMLP autocast fp8_autocast"
_PATTERNS = {
    "mmcv": _MMCV,
    "spconv": {
        "sparse_conv": _CONVOLUTIONS,
        "sparse_avg_pool": "SparseAvgPool*",
        "sparse_max_pool": "SparseMaxPool*",
        "voxelize": "PointToVoxel Point2Voxel*",
    },
    "mx_driving": {
        "sparse_conv": f"{_CONVOLUTIONS} indice_*conv",
        "deformable_attention": _ATTENTION,
    },
    "mindspeed": {"rotary": "npu_rotary_position_embedding"},
    "transformer_engine": {
        "activation": "*GLU *GELU *ReLU SiLU LayerNormMLP",
        "fp8_matmul": _FP8,
        "fp8_quantize": _FP8,
        "layer_norm": "LayerNorm*",
        "rms_norm": "RMSNorm LayerNormLinear LayerNormMLP",
        "rotary": "apply_*rotary_pos_emb",
    },
}


def ops_behind(dotted: str, ops: Iterable[str]) -> list[str]:
    """Those of `ops` that a name such as `mmcv.ops.RoIAlign` runs."""
    library, last = dotted.partition(".")[0], dotted.rpartition(".")[2]
    names, patterns = {last, last.removesuffix("Function")}, _PATTERNS.get(library, {})
    return [
        op
        for op in sorted(ops)
        if any(
            fnmatchcase(name, each)
            for name in names
            for each in [op, *patterns.get(op, "").split()]
        )
    ]
