"""This backend's kernels for box overlaps and suppression.

These kernels of the vendor's are not used:

- `box_iou_quadri` assumes rectangles in its test of a corner.
- `npu_iou` is deprecated, adds 0.01 to the union, and on a 910 rounds the boxes to float16.
- `npu_nms_v4`, `npu_nms_with_mask` and `npu_nms_rotated` are deprecated, and the first two
  disclaim their accuracy.
- `nms3d` and `nms3d_normal` take all the boxes at once. So we could neither move each pair to the
  origin, as `_shared_areas` must, nor keep labels apart.
"""
