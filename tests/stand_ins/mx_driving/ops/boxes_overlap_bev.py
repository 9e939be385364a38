"""The function behind `boxes_overlap_bev`, which alone takes matching rows and a margin."""

import torch
from torch_npu._calls.kernel import observed

from .. import _C

LAYOUTS, UNITS = ["xyxyr", "xywhr", "xyzxyzr", "xyzwhdr"], ["radian", "degree"]
MODES = ["overlap", "iou", "iof"]


@observed("boxes_overlap_bev")
class BoxesOverlapBev(torch.autograd.Function):
    @staticmethod
    def forward(ctx, boxes_a, boxes_b, inp_format, r_unit, clockwise, mode, aligned, margin):
        flags = LAYOUTS.index(inp_format), UNITS.index(r_unit), clockwise, MODES.index(mode)
        return _C.npu_boxes_overlap_bev(boxes_a, boxes_b, *flags, aligned, margin)
