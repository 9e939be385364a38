"""The manifest of OpenPCDet's compiled extensions. The rest of OpenPCDet is plain Python."""

from compat.migration._libraries import Extension, KernelFile, Manifest

_OURS = "compat._extensions.openpcdet"

MANIFEST = Manifest(
    name="openpcdet",
    extensions=[
        Extension("iou3d_nms_cuda", f"{_OURS}.iou3d_nms_cuda", "iou3d_nms"),
        Extension("roiaware_pool3d_cuda", f"{_OURS}.roiaware_pool3d_cuda", "roiaware_pool3d"),
        Extension("roipoint_pool3d_cuda", f"{_OURS}.roipoint_pool3d_cuda", "roipoint_pool3d"),
        Extension("pointnet2_batch_cuda", f"{_OURS}.pointnet2_batch_cuda", "pointnet2_batch"),
        Extension("pointnet2_stack_cuda", f"{_OURS}.pointnet2_stack_cuda", "pointnet2_stack"),
        Extension("ingroup_inds_cuda", f"{_OURS}.ingroup_inds_cuda", "ingroup_inds"),
        Extension("bev_pool_ext", f"{_OURS}.bev_pool_ext", "bev_pool"),
    ],
    kernel_files=[
        KernelFile("kitti_object_eval_python.rotate_iou", "compat._extensions.kitti.rotate_iou"),
        KernelFile("once_eval.iou_utils", "compat._extensions.kitti.rotate_iou"),
    ],
    home_packages=["pcdet"],
    build_outputs={"pcdet.version": {"__version__": "0.6.0"}},
    ops={
        "ball_query": "pointnet2_batch_cuda.ball_query_wrapper",
        "bev_pool": "bev_pool_forward",
        "bev_unpool": "bev_pool_backward",
        "box_iou_rotated": "*boxes_*_bev_?pu rotate_iou_gpu_eval",
        "furthest_point_sample": "f?rthest_point_sampling_wrapper",
        "group_points": "gather_points_* pointnet2_batch_cuda.group_points_*",
        "group_rows": "pointnet2_stack_cuda.group_points_wrapper",
        "nms": "nms_normal_gpu",
        "nms_rotated": "nms_?pu",
        "points_in_boxes_all": "points_in_boxes_cpu",
        "points_in_boxes_part": "points_in_boxes_gpu",
        "ranks_in_groups": "ingroup_inds_cuda.forward",
        "roiaware_pool3d": "roiaware_pool3d_cuda.forward",
        "roipoint_pool3d": "roipoint_pool3d_cuda.forward",
        "stacked_ball_query": "pointnet2_stack_cuda.ball_query_wrapper",
        "stacked_furthest_point_sample": "stack_farthest_point_sampling_wrapper",
        "stacked_knn": "pointnet2_stack_cuda.three_nn_wrapper",
        "stacked_neighbours": "query_stacked_local_neighbor_idxs_wrapper_stack",
        "three_interpolate": "pointnet2_batch_cuda.three_interpolate_*",
        "three_nn": "pointnet2_batch_cuda.three_nn_wrapper",
        "three_nn_among": "query_three_nn_by_stacked_local_idxs_wrapper_stack",
        "ungroup_rows": "pointnet2_stack_cuda.group_points_grad_wrapper",
        "vector_pool": "vector_pool_wrapper",
        "voxel_query": "voxel_query_wrapper",
    },
)
