"""The focal loss's kernels, beyond one tile and on logits far from 0."""

from math import nan

import pytest
import torch

from compat._ops.losses.focal import sigmoid_focal_loss

pytestmark = pytest.mark.only_backend("triton")


@pytest.mark.parametrize(
    ("rows", "classes", "gamma", "reduction"),
    [(31, 37, 2, "mean"), (1030, 1, 0, "sum"), (2, 1101, 0.5, "none")],
)
def test_focal_loss_over_several_tiles(agrees, rows, classes, gamma, reduction):
    torch.manual_seed(0)
    logits = (torch.randn(classes, rows) * 6).T.requires_grad_()
    inputs = logits, torch.randint(classes + 1, (rows,)), torch.rand(classes)
    agrees(lambda x, t, w: sigmoid_focal_loss(x, t, gamma, 0.3, w, reduction), *inputs)


def test_focal_loss_keeps_its_digits_far_from_zero(device):
    wide = torch.tensor([[-1e4], [-30], [-17], [0], [9], [17], [nan]], dtype=torch.float64)
    x = wide.float().to(device).requires_grad_()
    loss = sigmoid_focal_loss(
        x, torch.zeros(7, dtype=torch.int64, device=device), 2, 1, None, "none"
    )
    wide.requires_grad_()
    expected = torch.sigmoid(-wide) ** 2 * torch.logaddexp(-wide, torch.zeros_like(wide))
    loss.sum().backward()
    expected.sum().backward()
    for got, wanted in ((loss, expected), (x.grad, wide.grad)):
        torch.testing.assert_close(got.cpu().double(), wanted, rtol=1e-5, atol=0, equal_nan=True)
