"""Writes the manual's support table: `python -m compat.cli._support > docs/support.md`."""

from compat._ops import all_ops
from compat.dispatch import backends
from compat.mmcv import ops as mmcv_ops

_HEAD = """\
# Support table

Generated from the registry by `python -m compat.cli._support`. Backends stand in order of
preference. A call past a kernel's limits goes to the next one, and `reference` has none.
"""
# The names of `mmcv.ops` that run each op, besides the op's own name.
_MMCV_NAMES = {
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
    "deformable_attention": "MultiScaleDeformableAttention",
    "dynamic_scatter": "DynamicScatter",
    "furthest_point_sample": "PointsSampler",
    "group_points": "gather_points grouping_operation QueryAndGroup",
    "masked_conv": "MaskedConv2d masked_conv2d",
    "nms": "batched_nms nms3d_normal nms_normal_bev",
    "nms_rotated": "nms3d nms_bev",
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
    "sparse_conv": "SparseConv2d SparseConv3d SparseConvTranspose2d SparseConvTranspose3d "
    "SparseInverseConv2d SparseInverseConv3d SubMConv2d SubMConv3d",
    "sparse_max_pool": "SparseMaxPool2d SparseMaxPool3d",
    "sync_batch_norm": "SyncBatchNorm",
    "tin_shift": "TINShift",
    "upfirdn2d": "filter2d upsample2d",
    "voxel_cells": "Voxelization voxelization",
    "voxelize": "Voxelization voxelization",
}


def markdown() -> str:
    lines = [_HEAD, "| backend | devices | how it was tested |", "|---|---|---|"]
    for name, backend in backends().items():
        lines.append(f"| `{name}` | {', '.join(backend.devices or ['any'])} | {backend.tested} |")
    lines += ["", "| op | backend | dtypes | needs | limits |", "|---|---|---|---|---|"]
    for op in all_ops().values():
        title = f"`{op.name}`"
        for name, backend in backends().items():
            if kernel := backend.kernels.get(op.name):
                served = [
                    str(dtype).removeprefix("torch.")
                    for dtype in op.dtypes
                    if not dtype.is_floating_point or dtype in (kernel.dtypes or op.dtypes)
                ]
                needs = kernel.needs.name if kernel.needs else ""
                lines.append(
                    f"| {title} | {name} | {', '.join(served)} | {needs} | {kernel.limits} |"
                )
                title = ""
    return "\n".join(lines + _mmcv_lines())


def _mmcv_lines() -> list[str]:
    lines, rest = ["", "| op | names in `mmcv.ops` |", "|---|---|"], set(mmcv_ops.__all__)
    for op in all_ops():
        names = [op] * (op in mmcv_ops.__all__) + _MMCV_NAMES.get(op, "").split()
        if names:
            lines.append(f"| `{op}` | {', '.join(names)} |")
            rest -= set(names)
    return [*lines, f"| none: plain torch, or no arithmetic | {', '.join(sorted(rest))} |"]


if __name__ == "__main__":
    print(markdown())
