"""mmdet's own `FocalLoss`, whose formula for a CPU refuses the negative labels that a GPU takes."""

import math
import subprocess
import sys

import pytest

PROGRAM = """
import torch, compat
from mmdet.models.losses import FocalLoss
logits = torch.zeros(2, 10, device="cuda", requires_grad=True)
with compat.trace() as trace:
    loss = FocalLoss(reduction="sum")(logits, torch.tensor([3, -3]).cuda())
loss.backward()
assert [call.op for call in trace.calls] == ["sigmoid_focal_loss"] and type(loss) is torch.Tensor
print(loss.item(), logits.grad[1].sum().item())
"""


def test_on_a_cpu_it_reaches_the_op_as_on_a_gpu():
    command = [sys.executable, "-m", "compat", "run", "--device", "cpu", "-c", PROGRAM]
    loss, slope = map(float, subprocess.check_output(command, text=True).split()[-2:])
    # At p = 1/2, one logit is a target and 19 are not.
    assert loss == pytest.approx((0.25 + 19 * 0.75) / 4 * math.log(2))
    assert slope == pytest.approx(10 * 0.75 / 4 * (0.5 + math.log(2)))
