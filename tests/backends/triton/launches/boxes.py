"""Calls that launch every kernel of NMS and box overlaps."""

import torch

from compat._ops.boxes.iou import box_iou
from compat._ops.boxes.iou_rotated import box_iou_3d, box_iou_rotated
from compat._ops.boxes.nms import nms, nms_rotated

SINGLE = torch.float32


def work(learning, train):
    rois = torch.zeros(2, 5)
    box_iou(rois[:, :4], rois[:, :4], "iou", False, 0)
    box_iou(rois[:, :4], rois[:, :4], "iof", True, 1)
    nms(torch.zeros(600, 4), torch.zeros(600), torch.arange(600), 0.5)
    nms(torch.zeros(1, 4), torch.zeros(1), None, 0.5, 1)
    nms_rotated(torch.zeros(600, 5), torch.zeros(600), None, 0.5)
    train(box_iou_3d(torch.zeros(1, 7), learning(SINGLE, 3, 7), False))
    train(box_iou_rotated(rois, learning(SINGLE, 3, 5), "iou", False))
    train(box_iou_rotated(learning(SINGLE, 2, 5), rois, "iof", True))
