"""Our facade beside the parts of the vendor's layer that need no kernel."""

import pytest
import torch
from mx_driving.ops.nms_rotated_dist import NmsRotatedDistModel

import compat.mx_driving


@pytest.mark.parametrize(
    ("batch", "settings"),
    [
        ((), {"nms_type": 0, "iou_threshold": 0.1}),
        ((1,), {"nms_type": 1, "task_type": 0, "category": 1, "vcs_range": [-2, -3, 4, 5]}),
        ((2,), {"nms_type": 0, "delete_small": 1, "task_type": 0, "max_num_output": 6}),
        ((2,), {"nms_type": 1, "class_ids": [1, 4], "class_confidences": [0.1, 0.4] * 3}),
    ],
)
def test_the_layer_that_picks_detections(batch, settings):
    boxes = torch.randn(*batch, 16, 9) * 2
    boxes[..., 3:5] = boxes[..., 3:5].abs() + 1
    inputs = (
        boxes,
        torch.rand(*batch, 16),
        torch.randint(6, (*batch, 16)),
        torch.randn(*batch, 16, 2),
    )
    ours = compat.mx_driving.NmsRotatedDistModel(settings)(*inputs)
    torch.testing.assert_close(ours, NmsRotatedDistModel(settings)(*inputs))
