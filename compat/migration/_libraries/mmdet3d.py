"""The manifest of what mmdet3d has for a GPU alone, apart from the ops that it takes from mmcv."""

from compat.migration._libraries import KernelFile, Manifest

MANIFEST = Manifest(
    name="mmdet3d",
    kernel_files=[KernelFile("kitti_utils.rotate_iou", "compat._extensions.kitti.rotate_iou")],
    ops={"box_iou_rotated": "rotate_iou_gpu_eval"},
)
