"""torch_npu's norms, activations and optimizers, against its manual's formulas in float64."""

import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from compat import torch_npu


def rms_norm(x, gamma, epsilon=1e-6):
    axes = tuple(range(-gamma.dim(), 0))
    rstd = (x.square().mean(axes, keepdim=True) + epsilon) ** -0.5
    return x * rstd * gamma, rstd.detach()


def add_layer_norm(x1, x2, gamma, beta):
    x = x1 + x2
    mean = x.mean(-1, keepdim=True)
    rstd = ((x - mean).square().mean(-1, keepdim=True) + 1e-5) ** -0.5
    return (x - mean) * rstd * gamma + beta, mean.detach(), rstd.detach(), x


def gelu(x):
    return x * (1 + (x / math.sqrt(2)).erf()) / 2


def tanh_gelu(x):
    return x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()) / 2


def fast_gelu(x):
    return x * (0.851 * (x - x.abs())).exp() / (1 + (-1.702 * x.abs()).exp())


def gated(function, gate, other):
    return function(gate) * other, function(gate).detach()


HIDDEN = torch.tensor([[0, 1, 0, 0, 1, 0], [1] * 6] * 2).bool()
X, TABLE = (3, 4, 6), (1, 4, 6)
# Each has a function, the shapes of its tensors, and its formula.
CASES = {
    "rms_norm": (torch_npu.npu_rms_norm, [X, (6,)], rms_norm),
    "rms_norm of two axes": (
        partial(torch_npu.npu_rms_norm, epsilon=0.5),
        [X, (4, 6)],
        partial(rms_norm, epsilon=0.5),
    ),
    "gemma_rms_norm": (torch_npu.npu_gemma_rms_norm, [X, (6,)], lambda x, g: rms_norm(x, 1 + g)),
    "add_rms_norm": (
        torch_npu.npu_add_rms_norm,
        [X, X, (6,)],
        lambda a, b, gamma: (*rms_norm(a + b, gamma), a + b),
    ),
    "add_layer_norm": (torch_npu.npu_add_layer_norm, [X, X, (6,), (6,)], add_layer_norm),
    "swiglu": (torch_npu.npu_swiglu, [X], lambda x: x[..., :3] * x[..., :3].sigmoid() * x[..., 3:]),
    "swiglu of an inner axis": (
        partial(torch_npu.npu_swiglu, dim=1),
        [X],
        lambda x: x[:, :2] * x[:, :2].sigmoid() * x[:, 2:],
    ),
    "geglu": (torch_npu.npu_geglu, [X], lambda x: gated(tanh_gelu, x[..., 3:], x[..., :3])),
    "exact geglu of the left": (
        partial(torch_npu.npu_geglu, dim=1, approximate=0, activate_left=True),
        [X],
        lambda x: gated(gelu, x[:, :2], x[:, 2:]),
    ),
    "gelu": (torch_npu.npu_gelu, [X], gelu),
    "tanh gelu": (partial(torch_npu.npu_gelu, approximate="tanh"), [X], tanh_gelu),
    "fast_gelu": (torch_npu.fast_gelu, [X], fast_gelu),
    "silu": (torch_npu.npu_silu, [X], lambda x: x / (1 + (-x).exp())),
    "scaled_masked_softmax": (
        lambda x: torch_npu.npu_scaled_masked_softmax(x, HIDDEN, 0.3),
        [X],
        lambda x: torch.where(HIDDEN, -1e4, 0.3 * x).softmax(-1),
    ),
    "rotary_mul": (
        torch_npu.npu_rotary_mul,
        [X, TABLE, TABLE],
        lambda x, cos, sin: x * cos + torch.cat([-x[..., 3:], x[..., :3]], -1) * sin,
    ),
    "rotary_mul by a matrix": (
        lambda x, cos, sin, rotate: torch_npu.npu_rotary_mul(x, cos, sin, rotate=rotate),
        [X, TABLE, TABLE, (6, 6)],
        lambda x, cos, sin, rotate: x * cos + x @ rotate * sin,
    ),
}


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_under_autocast(name, backend):
    function, shapes, formula = CASES[name]
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with torch.autocast("cpu", torch.bfloat16):
        actual = listed(function(*leaves))
    expected = [each.float() for each in listed(formula(*[x.double() for x in leaves]))]
    assert_close(actual, expected)
    assert [x.requires_grad for x in actual] == [x.requires_grad for x in expected]
    learnt = [[x for x in results if x.requires_grad] for results in (actual, expected)]
    grads = list(map(torch.randn_like, learnt[0]))
    assert_close(*[torch.autograd.grad(each, leaves, grads) for each in learnt], atol=1e-4, rtol=0)


def test_a_norm_has_its_inputs_dtype_and_float32_statistics(backend):
    x, gamma = (300 * torch.randn(5, 8)).half(), torch.randn(8)
    y, rstd = rms_norm(x.double(), gamma.double())
    assert_close(torch_npu.npu_rms_norm(x, gamma), (y.half(), rstd.float()))


def test_the_functions_of_plain_torch():
    x = torch.arange(6.0).view(2, 3)
    assert torch_npu.npu_confusion_transpose(x, (1, 0), (6,), True).tolist() == [0, 3, 1, 4, 2, 5]
    transposed = torch_npu.npu_confusion_transpose(x, (1, 0), (3, 2), False)
    assert transposed.tolist() == [[0, 2, 4], [1, 3, 5]]
    assert torch_npu.npu_bmmV2(x, x.T, []).tolist() == [[5, 14], [14, 50]]
    assert torch_npu.npu_format_cast(x, 29) is x


@pytest.mark.parametrize(
    ("name", "after"),
    [("NpuFusedSGD", [0.94, 0.92]), ("NpuFusedAdam", [0.9, 0.9]), ("NpuFusedAdamW", [0.899] * 2)],
)
def test_an_optimizer_clips_steps_and_keeps_its_gradients(name, after):
    first, second = (torch.ones((), requires_grad=True) for _ in range(2))
    optimizer = getattr(torch_npu.optim, name)([{"params": [first]}, {"params": [second]}], 0.1)
    (3 * first + 4 * second).backward()
    assert optimizer.clip_grad_norm_fused_(max_norm=1) == 5
    optimizer.step()
    optimizer.zero_grad()
    assert [first.item(), second.item(), first.grad.item()] == pytest.approx([*after, 0])
