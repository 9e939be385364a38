"""The older import path of mx_driving's tests of points in boxes."""

from compat.mx_driving.modules.roi_point_pool_3d import RoIPointPool3d
from compat.mx_driving.ops.npu_points_in_box import npu_points_in_box
from compat.mx_driving.ops.npu_points_in_box_all import npu_points_in_box_all, points_in_boxes_all
from compat.mx_driving.ops.roipoint_pool3d import roipoint_pool3d

__all__ = [
    "RoIPointPool3d",
    "npu_points_in_box",
    "npu_points_in_box_all",
    "points_in_boxes_all",
    "roipoint_pool3d",
]
