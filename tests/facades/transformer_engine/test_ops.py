"""`pytorch.ops`, without FP8."""

import pytest
import torch
from torch.testing import assert_close

from compat.transformer_engine.pytorch import ops


def test_a_cached_input_is_e4m3_in_backward_alone(backend):
    x = torch.tensor([3.0, -1, 0.1], requires_grad=True)
    y = ops.SReLU(cache_quantized_input=True)(x)
    assert_close(y, x.relu() ** 2)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * torch.tensor([448.0, 0, 15]) * 3 / 448)


@pytest.mark.parametrize(
    "make", [lambda **k: ops.Linear(6, 6, **k), lambda **k: ops.RMSNorm(6, **k)]
)
def test_results_have_the_weights_dtype_or_autocasts(backend, dtype, make):
    x = torch.randn(2, 6, requires_grad=True)
    assert make(dtype=dtype)(x).dtype == dtype
    with torch.autocast("cpu"):
        outputs = [layer(x) for layer in (make(), ops.GEGLU(), ops.Bias(6), ops.LayerNorm(6))]
    assert {y.dtype for y in outputs} == {torch.bfloat16}
    assert torch.autograd.grad(sum(y.sum() for y in outputs), x)[0].dtype == torch.float32


def test_linear_ops_are_torchs_linear():
    torch.manual_seed(1)
    theirs = torch.nn.Linear(7, 5)
    torch.manual_seed(1)
    ours, x = ops.Linear(7, 5), torch.randn(3, 2, 7)
    assert torch.equal(ours.weight, theirs.weight)
    assert not ours.bias.any()
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(x), theirs(x))
    chain = ops.Sequential(ops.BasicLinear(7, 5), ops.Bias(5), torch.nn.Tanh())
    chain[0].weight, chain[1].bias = theirs.weight, theirs.bias
    assert_close(chain(x), theirs(x).tanh())
    ours.weight = torch.nn.Parameter(torch.zeros(5, 7))
    assert_close(ours(x[0, 0]), theirs.bias)


def test_state_dict_keys():
    model = ops.Sequential(
        ops.LayerNorm(4), ops.Linear(4, 4), ops.SwiGLU(), ops.Linear(2, 2, bias=False)
    )
    assert list(model.state_dict()) == [
        *["0.weight", "0.bias", "0._extra_state"],
        *["1.basic_ops.0.weight", "1.basic_ops.0._extra_state"],
        *["1.basic_ops.1.bias", "1.basic_ops.1._extra_state", "2._extra_state"],
        *["3.basic_ops.0.weight", "3.basic_ops.0._extra_state"],
    ]
    assert_close(model.state_dict()["2._extra_state"], torch.empty(0, dtype=torch.uint8))
    assert model[3].bias is None


def test_ops_built_on_meta_get_weights_at_their_first_call():
    model = ops.Sequential(ops.RMSNorm(4, device="meta"), ops.Linear(4, 3, device="meta"))
    assert model[1].weight.is_meta
    x = torch.full((4,), 5.0)
    assert_close(model(x), model[1].weight.sum(1))


def test_main_grad_is_added_to_in_float32():
    layer = ops.BasicLinear(5, 3, dtype=torch.bfloat16, accumulate_into_main_grad=True)
    x, incoming = torch.randn(9, 5).bfloat16(), torch.randn(9, 3).bfloat16()
    with pytest.raises(RuntimeError, match="main_grad"):
        layer(x).backward(incoming)
    layer.weight.main_grad = torch.ones(3, 5)
    layer(x).backward(incoming)
    assert_close(layer.weight.main_grad, 1 + incoming.float().T @ x.float())
    assert layer.weight.grad is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.SwiGLU()(torch.ones(2, 5)), "must be even, not 5"),
        (lambda: ops.SwiGLU(glu_interleave_size=2)(torch.ones(6)), "glu_interleave_size"),
        (lambda: ops.RMSNorm((2, 3))(torch.ones(3, 2)), "normalized_shape"),
        (lambda: ops.LayerNorm((2, 3))(torch.ones(3)), "normalized_shape"),
        (lambda: ops.Linear(3, 2)(torch.ones(2)), "3 features"),
        (lambda: ops.Bias(3)(torch.ones(2, 1)), "input must have shape"),
        (lambda: ops.Linear(-3, 2), "in_features"),
        (lambda: ops.Linear(3, 2, dtype=torch.int8), "dtype"),
        (lambda: ops.Linear(3, 2, tensor_parallel_mode="both"), "tensor_parallel_mode"),
        (lambda: ops.RMSNorm(3)(torch.ones(3, device="meta")), "input on meta, weight on cpu"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_sequence_takes_a_dict_and_adds_any_iterable():
    first, second, third = ops.ReLU(), ops.GELU(), ops.AllReduce(reduce_in_backward=False)
    chain = ops.Sequential({"named": first})
    longer = chain + [second]  # noqa: RUF005
    chain += iter([third])
    assert isinstance(longer, ops.Sequential)
    assert (list(longer), list(chain)) == ([first, second], [first, third])
    assert chain.named is first
