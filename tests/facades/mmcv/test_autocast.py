"""Ops on coordinates give the same result under autocast, whichever 16-bit dtype they get."""

import pytest
import torch

from compat.mmcv import ops

COUNTS = torch.tensor([4, 2], dtype=torch.int32)
LABELS = torch.arange(6) % 2
CALLS = {
    "box_iou_rotated": lambda x: ops.box_iou_rotated(x[:, :5], x[:, :5], clockwise=False),
    "boxes_overlap_bev": lambda x: ops.boxes_overlap_bev(x, x),
    "nms_rotated": lambda x: ops.nms_rotated(x[:, :5], x[:, 5], 0.2, clockwise=False),
    "nms3d": lambda x: ops.nms3d(x, x[:, 0], 0.2),
    "nms3d_normal": lambda x: ops.nms3d_normal(x, x[:, 0], 0.2),
    "batched_nms": lambda x: ops.batched_nms(x[:, :4], x[:, 4], LABELS, {"type": ops.soft_nms}),
    "ball_query": lambda x: ops.ball_query(0, 1, 2, x[:, :3], x[:, 3:6], COUNTS, COUNTS),
    "grouping_operation": lambda x: ops.grouping_operation(x, LABELS[:, None], COUNTS, COUNTS),
    "QueryAndGroup": lambda x: ops.QueryAndGroup(1, 2)(x[None, :, :3], x[None, :, 3:6], x.T[None]),
}


@pytest.mark.parametrize("name", CALLS)
def test_autocast_changes_nothing(name, backend):
    x = (1 + torch.rand(6, 7)).half()
    with torch.autocast("cpu", torch.bfloat16):
        actual = CALLS[name](x)
    torch.testing.assert_close(actual, CALLS[name](x), rtol=0, atol=0)
