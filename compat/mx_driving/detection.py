"""The older import path of mx_driving's ops on boxes."""

from compat.mx_driving.ops.border_align import border_align
from compat.mx_driving.ops.box_iou import box_iou_quadri
from compat.mx_driving.ops.boxes_overlap_bev import boxes_overlap_bev, npu_boxes_overlap_bev
from compat.mx_driving.ops.nms3d import nms3d, npu_nms3d
from compat.mx_driving.ops.nms3d_normal import nms3d_normal, npu_nms3d_normal
from compat.mx_driving.ops.pixel_group import pixel_group
from compat.mx_driving.ops.roi_align_rotated import roi_align_rotated
from compat.mx_driving.ops.roiaware_pool3d import roiaware_pool3d
from compat.mx_driving.ops.rotated_iou import npu_rotated_iou
from compat.mx_driving.ops.rotated_overlaps import npu_rotated_overlaps

__all__ = [
    "border_align",
    "box_iou_quadri",
    "boxes_overlap_bev",
    "nms3d",
    "nms3d_normal",
    "npu_boxes_overlap_bev",
    "npu_nms3d",
    "npu_nms3d_normal",
    "npu_rotated_iou",
    "npu_rotated_overlaps",
    "pixel_group",
    "roi_align_rotated",
    "roiaware_pool3d",
]
