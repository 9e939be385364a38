"""The manifest of what mmdet3d and its forks have for a GPU alone, apart from mmcv's ops."""

from compat.migration._libraries import Dialect, Extension, KernelFile, Manifest, OldRelease

_OURS = "compat._extensions.mmdet3d"
_BEV_POOL = "compat._extensions.openpcdet.bev_pool_ext"

# Some forks move a point that is outside the grid into it, and releases before 0.13 stop at the
# first voxel too many.
_DROPS_POINTS = ["c_z >= grid_z) { coors_offset[0] = -1;", ">= max_voxels) continue;"]
_VOXELS = [
    Dialect(
        f"{_OURS}.voxel_layer",
        "its cells are z, y, x",
        ["coors_offset[0] = c_z; coors_offset[1] = c_y; coors_offset[2] = c_x;", *_DROPS_POINTS],
    ),
    Dialect(
        f"{_OURS}.voxel_layer_xyz",
        "its cells are x, y, z",
        ["coors_offset[0] = c_x; coors_offset[1] = c_y; coors_offset[2] = c_z;", *_DROPS_POINTS],
    ),
]
_BY_CORNERS = "a_y2 = box_a[3], a_angle = box_a[4];"
_OVERLAPS = [
    Dialect(
        f"{_OURS}.iou3d_cuda",
        "its angles are clockwise, as in mmdet3d 0.x",
        ["new_x = (p.x - center.x) * angle_cos + (p.y - center.y) * angle_sin", _BY_CORNERS],
    ),
    Dialect(
        f"{_OURS}.iou3d_cuda_1_0",
        "they are anticlockwise",
        ["new_x = (p.x - center.x) * angle_cos - (p.y - center.y) * angle_sin", _BY_CORNERS],
    ),
]
_POINTS_IN_BOXES = [
    Dialect(
        f"{_OURS}.roiaware_pool3d_ext",
        "its boxes are those of mmdet3d 0.x",
        ["rot_angle = rz + M_PI / 2;", "w = box3d[3], l = box3d[4]", "cz += h / 2.0;"],
    ),
    Dialect(
        f"{_OURS}.roiaware_pool3d_ext_1_0",
        "they are those of 1.0",
        ["cosa = cos(-rz)", "x_size = box3d[3], y_size = box3d[4]", "cz += z_size / 2.0;"],
    ),
]


def _in(folder: str, name: str, dialects: list[Dialect] | None = None) -> Extension:
    return Extension(f"{folder}.{name}", f"{_OURS}.{name}", dialects=tuple(dialects or ()))


MANIFEST = Manifest(
    name="mmdet3d",
    extensions=[
        _in("ball_query", "ball_query_ext"),
        _in("furthest_point_sample", "furthest_point_sample_ext"),
        _in("gather_points", "gather_points_ext"),
        _in("group_points", "group_points_ext"),
        _in("interpolate", "interpolate_ext"),
        _in("iou3d", "iou3d_cuda", _OVERLAPS),
        _in("knn", "knn_ext"),
        _in("paconv", "assign_score_withk_ext"),
        _in("roiaware_pool3d", "roiaware_pool3d_ext", _POINTS_IN_BOXES),
        _in("roipoint_pool3d", "roipoint_pool3d_ext"),
        _in("spconv", "sparse_conv_ext"),
        _in("voxel", "voxel_layer", _VOXELS),
        Extension("mmdet3d.ops.bev_pool.bev_pool_ext", _BEV_POOL, "bev_pool"),
        Extension("bevfusion.ops.bev_pool.bev_pool_ext", _BEV_POOL, "bev_pool"),
        # MIT's BEVFusion imports it, but its kernel is a placeholder for export to ONNX.
        Extension("feature_decorator.feature_decorator_ext"),
    ],
    kernel_files=[KernelFile("kitti_utils.rotate_iou", "compat._extensions.kitti.rotate_iou")],
    home_packages=["mmdet3d"],
    old_releases=[
        OldRelease(
            "mmdet3d",
            served_from="0.14.0",
            why="releases whose CUDA extensions have other arguments and results",
            next_step="Move to mmdet3d 0.17 over mmcv 1.4.0, whose boxes have the same "
            "coordinates.",
        )
    ],
    ops={
        "assign_score_withk": "assign_score_withk_*",
        "ball_query": "ball_query_wrapper",
        "bev_pool": "bev_pool_forward",
        "bev_unpool": "bev_pool_backward",
        "box_iou_rotated": "boxes_*_bev_gpu rotate_iou_gpu_eval",
        "dynamic_scatter": "dynamic_point_to_voxel_*",
        "furthest_point_sample": "furthest_point_sampling_wrapper",
        "furthest_point_sample_with_dist": "furthest_point_sampling_with_dist_wrapper",
        "group_points": "gather_points_* group_points_ext.*",
        "knn": "knn_wrapper",
        "nms": "nms_normal_gpu",
        "nms_rotated": "nms_gpu",
        "points_in_boxes_all": "points_in_boxes_all points_in_boxes_batch points_in_boxes_cpu",
        "points_in_boxes_part": "points_in_boxes_gpu points_in_boxes_part",
        "roiaware_pool3d": "roiaware_pool3d_ext.forward",
        "roipoint_pool3d": "roipoint_pool3d_ext.forward",
        "sparse_conv": "*indice_conv_*",
        "sparse_max_pool": "indice_maxpool_*",
        "sparse_output_sites": "get_indice_pairs_*",
        "three_interpolate": "three_interpolate_*",
        "three_nn": "three_nn_wrapper",
        "voxel_cells": "dynamic_voxelize",
        "voxelize": "hard_voxelize",
    },
)
