"""Calls that launch every kernel of the ops that sample feature maps."""

import torch

from compat._ops.deformable_attention import deformable_attention
from compat._ops.sampling.deform_conv import deform_conv
from compat._ops.sampling.rois import roi_align

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


def work(learning, train):
    rois = torch.zeros(2, 5)
    train(roi_align(learning(BRAIN, 1, 256, 4, 4), rois, 7, 0.25, 0, "avg", True))
    train(roi_align(learning(HALF, 1, 1, 1, 1), rois, 1, 1, 2, "max", False))
    x, offset = learning(SINGLE, 1, 128, 1, 1), learning(SINGLE, 1, 2, 1, 1)
    train(deform_conv(x, offset, None, x, None, 1, 0, 1, 1, 1))
    points = learning(SINGLE, 2, 3, 8, 4, 4, 2)
    shapes = torch.tensor([[2, 2]] * 4)
    train(deformable_attention(learning(HALF, 2, 16, 8, 32), shapes, None, points, points[..., 0]))
