"""The entries of `mmcv._ext` that fill their arguments."""

import torch
from torch.testing import assert_close

from compat.mmcv import _ext


def test_attention_at_a_pixels_centre(backend):
    value, location = (
        torch.arange(6.0).view(1, 6, 1, 1),
        torch.tensor([0.5, 0.75]).view(1, 1, 1, 1, 1, 2),
    )
    args = (
        value,
        torch.tensor([[2, 3]]),
        torch.tensor([0]),
        location,
        torch.full((1, 1, 1, 1, 1), 2.0),
    )
    assert _ext.ms_deform_attn_forward(*args, im2col_step=64).item() == 8
    grads = [torch.zeros_like(args[place]) for place in (0, 3, 4)]
    _ext.ms_deform_attn_backward(*args, torch.ones(1, 1, 1), *grads, im2col_step=64)
    assert_close(grads[0].flatten(), torch.tensor([0, 0, 0, 0, 2.0, 0]))
    assert (grads[1].flatten()[0], grads[2].item()) == (6, 4)


def test_nms3d_takes_the_boxes_in_their_order(backend):
    boxes = torch.tensor([[x, 0, 0, 2, 2, 2, 0] for x in (0, 0.1, 9)])
    keep, count = torch.zeros(3, dtype=torch.int64), torch.tensor(0)
    _ext.iou3d_nms3d_forward(boxes, keep, count, nms_overlap_thresh=0.5)
    assert keep[:count].tolist() == [0, 2]
