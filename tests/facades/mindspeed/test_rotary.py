"""MindSpeed's rotary embedding raises MindSpeed's errors."""

import pytest
import torch

from compat.mindspeed.ops.npu_rotary_position_embedding import npu_rotary_position_embedding


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(3, 2, 4)}, "x must have shape"),
        ({"x": torch.ones(2, 3, 2, 4).long()}, "x must have dtype"),
        ({"cos": torch.ones(1, 3, 1, 2)}, "cos must have shape"),
        ({"sin": torch.ones(2, 3, 1, 4)}, "but sin has"),
        (dict.fromkeys(["cos", "sin"], torch.ones(1, 2, 1, 4)), "cos must broadcast"),
        (dict.fromkeys(["x", "cos", "sin"], torch.ones(1, 1, 1, 3)), "must be even"),
        ({"mode": 2}, "mode"),
    ],
)
def test_mindspeeds_errors(change, message):
    good = {"x": torch.ones(2, 3, 2, 4)} | dict.fromkeys(["cos", "sin"], torch.ones(1, 3, 1, 4))
    with pytest.raises(RuntimeError, match=message):
        npu_rotary_position_embedding(**good | change)
