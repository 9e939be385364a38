"""`pytorch.ops`, without FP8."""

import pytest
import torch
from torch.func import functional_call
from torch.nn import functional as F
from torch.testing import assert_close

from compat.transformer_engine.pytorch import ops

FUNCTIONS = {
    ("GELU", "GEGLU"): lambda x: F.gelu(x, approximate="tanh"),
    ("QGELU", "QGEGLU"): lambda x: x * torch.sigmoid(1.702 * x),
    ("ReLU", "ReGLU"): F.relu,
    ("SReLU", "SReGLU"): lambda x: F.relu(x) ** 2,
    ("SiLU", "SwiGLU"): F.silu,
    (None, "GLU"): torch.sigmoid,
}
ACTIVATIONS = {plain: f for (plain, _), f in FUNCTIONS.items() if plain} | {
    gated: lambda x, f=f: f(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]
    for (_, gated), f in FUNCTIONS.items()
}


def leaf(dtype, *shape, spread=1):
    return (spread * torch.randn(shape, dtype=torch.float64)).to(dtype).requires_grad_()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(backend, compare, dtype, name):
    for x in (
        leaf(dtype, 3, 5, 38, spread=4),
        leaf(dtype, 6, 7).T,
        leaf(dtype, 2),
        leaf(dtype, 0, 4),
    ):
        assert compare(getattr(ops, name)(), ACTIVATIONS[name], x).dtype == dtype


@pytest.mark.parametrize("name", ["GELU", "QGELU", "SiLU", "ReLU"])
def test_huge_inputs_saturate_and_nan_stays(backend, name):
    x = torch.tensor([-1e30, -200, 200, 1e30, torch.nan], requires_grad=True)
    y = getattr(ops, name)()(x)
    assert_close(y, x.relu(), equal_nan=True)
    assert torch.autograd.grad(y.sum(), x)[0][:4].tolist() == [0, 0, 1, 1]


def test_interleaved_swiglu(backend, compare):
    def formula(x):
        return F.silu(x[:, [0, 1, 2, 6, 7, 8]]) * x[:, [3, 4, 5, 9, 10, 11]]

    compare(ops.SwiGLU(glu_interleave_size=3), formula, leaf(torch.float32, 5, 12))


def test_a_cached_input_is_e4m3_in_backward_alone(backend):
    x = torch.tensor([3.0, -1, 0.1], requires_grad=True)
    y = ops.SReLU(cache_quantized_input=True)(x)
    assert_close(y, x.relu() ** 2)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * torch.tensor([448.0, 0, 15]) * 3 / 448)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("name", ["RMSNorm", "LayerNorm"])
@pytest.mark.parametrize(("leading", "shape"), [((), (37,)), ((3, 2), (5, 7)), ((0,), (4,))])
def test_norms(backend, compare, dtype, name, centred, leading, shape):
    norm = getattr(ops, name)(shape, eps=0.1, dtype=dtype, zero_centered_gamma=centred)
    assert set(norm.weight.flatten().tolist()) == {1 - centred}
    names = dict(norm.named_parameters())

    def ours(x, *weights):
        return functional_call(norm, dict(zip(names, weights, strict=True)), x)

    def formula(x, weight, *bias):
        function = F.layer_norm if bias else F.rms_norm
        return function(x, shape, weight + centred, *bias, eps=0.1)

    x = leaf(dtype, *leading, *shape, spread=300)
    assert compare(ours, formula, x, *[leaf(dtype, *shape) for _ in names]).dtype == dtype


def test_layer_norm_keeps_its_digits_far_from_zero(backend):
    x = torch.tensor([-1.0, 0, 1]).repeat(1000) + 1e4
    assert_close(ops.LayerNorm(3000, eps=0)(x), (x - 1e4) * 1.5**0.5)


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
