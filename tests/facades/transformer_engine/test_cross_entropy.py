import math

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat._ops.losses import cross_entropy as definition


@pytest.mark.parametrize("smoothing", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_losses_and_gradients_are_the_float64_formulas(monkeypatch, smoothing, dtype):
    monkeypatch.setattr(definition, "_BLOCK", 50)
    torch.manual_seed(0)
    logits = (torch.randn(5, 3, 11) * 9).to(dtype).transpose(0, 1).requires_grad_()
    exact = logits.detach().double().requires_grad_()
    labels, incoming = torch.randint(11, (3, 5)), torch.randn(3, 5)
    labels[1, 2:4] = -1
    actual = te.parallel_cross_entropy(logits, labels, smoothing, ignore_idx=-1)
    expected = cross_entropy(
        exact.mT, labels, reduction="none", label_smoothing=smoothing, ignore_index=-1
    )
    actual.backward(incoming)
    expected.backward(incoming.double())
    assert_close([actual, logits.grad], [expected.float(), exact.grad.to(dtype)])
    assert torch.equal(logits.detach().double(), exact.detach())


def test_the_mean_leaves_out_ignored_rows_whatever_they_hold():
    logits = torch.tensor([[[1e6, 1e6], [math.nan, math.inf]]], requires_grad=True)
    loss = te.parallel_cross_entropy(logits, torch.tensor([[1, -100]]), reduce_loss=True)
    loss.backward()
    assert_close(loss, torch.tensor([math.log(2)]))
    assert logits.grad.tolist() == [[[0.5, -0.5], [0, 0]]]
    assert te.parallel_cross_entropy(logits, torch.full((2,), -100), reduce_loss=True) == 0


def test_no_tokens_give_no_losses():
    logits = torch.zeros(0, 2, 5, requires_grad=True)
    losses = te.parallel_cross_entropy(logits, torch.zeros(0, 2, dtype=torch.long))
    losses.sum().backward()
    assert (losses.shape, logits.grad.shape) == ((0, 2), (0, 2, 5))


@pytest.mark.parametrize(
    ("labels", "smoothing", "message"),
    [
        ([0, 5], 0.0, "labels holds 5, outside 5 classes"),
        ([0, -1], 0.0, "labels holds -1"),
        ([0, 1, 2], 0.0, "target has 3 labels"),
        ([0, 1], 1.5, "label_smoothing"),
    ],
)
def test_bad_input_is_named(labels, smoothing, message):
    with pytest.raises(ValueError, match=message):
        te.parallel_cross_entropy(torch.zeros(1, 2, 5), torch.tensor(labels), smoothing)
