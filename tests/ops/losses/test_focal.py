import math

import pytest
import torch

from compat.mmcv.ops.focal_loss import (
    SigmoidFocalLoss,
    SoftmaxFocalLoss,
    sigmoid_focal_loss,
    softmax_focal_loss,
)

pytestmark = pytest.mark.usefixtures("backend")
BOTH = pytest.mark.parametrize("loss", [sigmoid_focal_loss, softmax_focal_loss])


@pytest.mark.verifies("sigmoid_focal_loss")
def test_sigmoid_matches_the_formula_and_background_has_weight_one():
    x, target = torch.randn(3, 2).double(), torch.tensor([1, 2, 0])
    expected = torch.zeros_like(x)
    for row, scale in enumerate([3, 1, 2]):
        for column in range(2):
            p = 1 / (1 + math.exp(-x[row, column]))
            p, share = (p, 0.3) if target[row] == column else (1 - p, 0.7)
            expected[row, column] = -scale * share * (1 - p) ** 1.5 * math.log(p)
    wanted = {"none": expected, "sum": expected.sum(), "mean": expected.sum() / 3}
    for reduction, value in wanted.items():
        layer = SigmoidFocalLoss(1.5, 0.3, torch.tensor([2.0, 3.0]), reduction)
        torch.testing.assert_close(layer(x, target), value)
    assert list(layer.state_dict()) == ["weight"]


@pytest.mark.parametrize("weight", [None, torch.tensor([2.0, 3.0, 5.0])])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_negative_target_is_the_background_for_sigmoids(backend, weight, dtype):
    x = torch.zeros(4, 3, requires_grad=True)
    target = torch.tensor([-1, -3, torch.iinfo(dtype).min, 3], dtype=dtype)
    loss = sigmoid_focal_loss(x, target, 2.0, 0.25, weight, "none")
    loss.sum().backward()
    # At p = 1/2, the loss -0.75 p^2 log(1 - p) has the slope 0.75 p^2 (p + log 2).
    torch.testing.assert_close(loss, torch.full((4, 3), 0.1875 * math.log(2)))
    torch.testing.assert_close(x.grad, torch.full((4, 3), 0.1875 * (0.5 + math.log(2))))


@pytest.mark.verifies("softmax_focal_loss")
def test_softmax_scales_cross_entropy_and_ignores_negative_targets():
    x, target = torch.randn(4, 3), torch.tensor([2, -100, 0, 1])
    weight = torch.tensor([1.0, 2.0, 3.0])
    entropy = torch.nn.functional.cross_entropy(x, target, reduction="none")
    expected = 0.25 * (1 - (-entropy).exp()) ** 2 * entropy * torch.tensor([3, 0, 1, 2])
    torch.testing.assert_close(SoftmaxFocalLoss(2, 0.25, weight, "none")(x, target), expected)


@BOTH
def test_the_unreduced_loss_has_its_derivative(loss):
    x, target = torch.randn(3, 2).double().requires_grad_(), torch.tensor([1, 0, 1])
    assert torch.autograd.gradcheck(lambda x: loss(x, target, reduction="none"), x)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
@pytest.mark.parametrize(("loss", "value"), [(sigmoid_focal_loss, 200), (softmax_focal_loss, 100)])
def test_confident_logits_keep_their_loss_and_gradient(loss, value, gamma):
    x = torch.tensor([[200.0, -200.0]] * 2, requires_grad=True)
    total = loss(x, torch.tensor([0, 1]), gamma, reduction="sum")
    total.backward()
    assert total.item() == pytest.approx(value)
    assert x.grad[0].abs().max() < 1e-12
    assert x.grad[1, 1].item() == pytest.approx(-0.25)


@BOTH
def test_no_rows_have_no_loss(loss):
    assert loss(torch.zeros(0, 3), torch.zeros(0, dtype=torch.int64)) == 0


@BOTH
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("input", torch.zeros(2)),
        ("target", torch.zeros(2)),
        ("target", torch.tensor([0, 4])),
        ("weight", torch.ones(2)),
        ("gamma", -1),
        ("reduction", "max"),
    ],
)
def test_bad_input_is_named(loss, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        loss(**{"input": torch.zeros(2, 3), "target": torch.tensor([0, 1]), name: value})
