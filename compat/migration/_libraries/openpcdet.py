"""The manifest of OpenPCDet's compiled extensions. The rest of OpenPCDet is plain Python."""

from compat.migration._libraries import Extension, KernelFile, Manifest

_OURS = "compat._extensions.openpcdet"

MANIFEST = Manifest(
    name="openpcdet",
    extensions=[
        Extension("iou3d_nms_cuda", f"{_OURS}.iou3d_nms_cuda", "iou3d_nms"),
        Extension("roiaware_pool3d_cuda", f"{_OURS}.roiaware_pool3d_cuda", "roiaware_pool3d"),
        # OpenPCDet imports these whichever model it builds.
        Extension("bev_pool_ext"),
        Extension("ingroup_inds_cuda"),
        Extension("pointnet2_batch_cuda"),
        Extension("pointnet2_stack_cuda"),
        Extension("roipoint_pool3d_cuda"),
    ],
    kernel_files=[
        KernelFile("kitti_object_eval_python.rotate_iou", "compat._extensions.kitti.rotate_iou"),
        KernelFile("once_eval.iou_utils", "compat._extensions.kitti.rotate_iou"),
    ],
    home_packages=["pcdet"],
    build_outputs={"pcdet.version": {"__version__": "0.6.0"}},
    ops={
        "box_iou_rotated": "*boxes_*_bev_?pu rotate_iou_gpu_eval",
        "nms": "nms_normal_gpu",
        "nms_rotated": "nms_gpu",
        "points_in_boxes_all": "points_in_boxes_cpu",
        "points_in_boxes_part": "points_in_boxes_gpu",
        "roiaware_pool3d": "roiaware_pool3d_cuda.forward",
    },
)
