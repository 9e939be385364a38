"""Calls that launch every kernel of the ops that sample feature maps."""

import torch

from compat._ops.attention.deformable import deformable_attention
from compat._ops.conv.deformable import deform_conv
from compat._ops.points.gather import group_points, three_interpolate
from compat._ops.rois.align import roi_align
from compat._ops.rois.box_features import border_align

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


def work(learning, train):
    rois = torch.zeros(2, 5)
    train(roi_align(learning(BRAIN, 1, 256, 4, 4), rois, 7, 0.25, 0, "avg", True))
    train(roi_align(learning(HALF, 1, 1, 1, 1), rois, 1, 1, 2, "max", False))
    train(border_align(learning(BRAIN, 1, 4, 1, 1), rois[None, :1, 1:], 1))
    x, offset = learning(SINGLE, 1, 128, 1, 1), learning(SINGLE, 1, 2, 1, 1)
    train(deform_conv(x, offset, None, x, None, 1, 0, 1, 1, 1))
    x, offset = learning(HALF, 2, 64, 3, 3), learning(HALF, 2, 36, 3, 3)
    weight = learning(HALF, 4, 32, 3, 3)
    train(deform_conv(x, offset, offset[:, :18], weight, learning(HALF, 4), 1, 1, 1, 2, 2))
    indices = torch.zeros(2, 16, 3, dtype=torch.int32)
    train(group_points(learning(SINGLE, 2, 64, 5), indices))
    train(three_interpolate(learning(BRAIN, 2, 1, 1), indices.long(), learning(SINGLE, 2, 16, 3)))
    points = learning(SINGLE, 2, 3, 8, 4, 4, 2)
    shapes = torch.tensor([[2, 2]] * 4)
    train(deformable_attention(learning(HALF, 2, 16, 8, 32), shapes, None, points, points[..., 0]))
