"""Kernels are held to their op's arguments, and to the dtypes and limits that they declare."""

import ast
from functools import wraps
from inspect import signature
from pathlib import Path

import pytest
import torch

import compat
from compat._base.compiling import hidden_from_dynamo
from compat._ops import all_ops
from compat.backends import Limit
from compat.dispatch import Draw, Form, Op, backends
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking.parity import watching
from compat.dispatch._contract import contract_of
from compat.dispatch._op import _ops
from compat.mmcv.ops import roi_align

REFERENCE = backends()["reference"]


def rms_norm(x, gamma, eps):
    return all_ops()["rms_norm"].function(x, gamma, eps, zero_centred=False)


def ran(function, *args):
    """Returns the call's result, its backend, and why the plug-in declined it."""
    with compat.trace() as trace:
        result = function(*args)
    [call] = trace.calls
    return result, call.backend, call.declined.get("acme")


@pytest.fixture
def acme(add_backend):
    return add_backend("acme")


@pytest.fixture
def scale(monkeypatch):
    """An op that was released as `scale(x, factor)`, and has since gained two options."""
    monkeypatch.setattr(REFERENCE, "kernels", dict(REFERENCE.kernels))

    @REFERENCE.kernel("scale")
    def reference(x, factor, shift=0.0, bias=None):
        return x * factor + shift + (0 if bias is None else bias)

    op = Op("scale", Form("x[...] -> [...]"))
    yield lambda x, factor, shift=0.0, bias=None: op.dispatch(x, factor, shift, bias)
    del _ops["scale"]


X = torch.tensor([-1.0, 2.0, 5.0])


@pytest.mark.parametrize(
    "released", [lambda a, b: a * b, lambda *args, **_: torch.mul(*args), torch.mul]
)
def test_a_kernel_from_before_an_option_takes_only_calls_that_leave_it_alone(scale, acme, released):
    acme.kernel("scale", declines=lambda a, b: [], gives_way=lambda a, b: [])(released)
    result, backend, _ = ran(scale, X, 2.0)
    assert (result.tolist(), backend) == ([-2, 4, 10], "acme")
    result, backend, reason = ran(scale, X, 2.0, 1.0)
    assert (result.tolist(), backend) == ([-1, 5, 11], "reference")
    assert reason == "it lacks the option shift"
    assert ran(scale, X, 2.0, 0.0, X)[1:] == ("reference", "it lacks the option bias")
    with compat.use_backend("acme"), pytest.raises(compat.BackendError, match="option shift"):
        scale(X, 2.0, 1.0)


def test_a_kernel_is_given_the_options_that_it_names(scale, acme):
    @acme.kernel("scale", declines=lambda x, factor, bias: ["no"] * (bias is None))
    def only_the_second(x, factor, *, bias):
        return x * factor + bias

    result, backend, _ = ran(scale, X, 2.0, 0.0, X)
    assert (result.tolist(), backend) == ([-3, 6, 15], "acme")
    assert ran(scale, X, 2.0)[2] == "no"
    assert ran(scale, X, 2.0, 1.0, X)[2] == "it lacks the option shift"


def test_a_wrapped_kernel_is_given_its_options_too(scale, acme):
    acme.kernel("scale")(hidden_from_dynamo(lambda x, factor, bias: x * factor - bias))
    result, backend, _ = ran(scale, X, 2.0, 0.0, X)
    assert (result.tolist(), backend) == ([-1, 2, 5], "acme")


def test_a_kernels_own_name_for_an_argument_is_not_taken_for_a_later_option(scale, acme):
    acme.kernel("scale", declines=lambda x, shift: [])(lambda x, bias: x * bias)
    result, backend, _ = ran(scale, X, 2.0)
    assert (result.tolist(), backend) == ([-2, 4, 10], "acme")
    assert ran(scale, X, 2.0, 0.0, X)[2] == "it lacks the option bias"


def test_a_kernel_may_get_further_arguments_from_its_decorator(acme):
    def with_handle(function):
        return wraps(function)(lambda *args: function(torch.neg, *args))

    @acme.kernel("rms_norm")
    @with_handle
    def kernel(handle, x, gamma, eps, dtype):
        return handle(x)

    result, backend, _ = ran(rms_norm, X, X, 1e-5)
    assert (result.tolist(), backend) == ([1, -2, -5], "acme")


def test_options_are_chosen_alike_in_a_compiled_graph(scale, acme):
    acme.kernel("scale", dtypes=[torch.float32])(lambda x, factor: -x)
    compiled = torch.compile(scale, fullgraph=True, backend="eager")
    assert compiled(X, 2.0).tolist() == [1, -2, -5]
    assert compiled(X, 2.0, 1.0).tolist() == [-1, 5, 11]
    assert compiled(X.half(), 2.0).tolist() == [-2, 4, 10]


def test_a_call_saved_before_an_option_replays_with_its_default(scale, acme, tmp_path):
    acme.kernel("scale")(lambda x, factor: x * factor + 1)
    call = {"op": "scale", "backend": "acme", "device": "cpu", "call_site": "", "tolerance": None}
    torch.save({"compat_call": 1, **call, "args": (X, 2.0)}, tmp_path / "old.pt")
    assert compat.replay(tmp_path / "old.pt").max_error == 1
    torch.save({"compat_call": 1, **call, "args": (X, 2.0, 0.0, None, 3)}, tmp_path / "new.pt")
    with pytest.raises(ValueError, match="it has 5 arguments"):
        compat.replay(tmp_path / "new.pt")


def test_a_kernel_that_cannot_take_the_arguments_says_so(acme):
    acme.kernel("rms_norm")(lambda x, gamma: x)
    _, backend, reason = ran(rms_norm, X, X, 1e-5)
    assert backend != "acme"
    assert "does not fit the op's arguments (x, gamma, eps, dtype)" in reason


@pytest.mark.parametrize(
    ("x", "gamma", "reason"),
    [
        (X, X, None),
        (X.half(), X.half(), "it has no float16 kernel"),
        (X, X.bfloat16(), "it has no bfloat16 kernel"),
        (X.double(), X.double(), "it has no float64 kernel"),
    ],
)
def test_declared_dtypes_decline_the_others(add_backend, x, gamma, reason):
    add_backend("acme", dtypes=[torch.float32]).kernel("rms_norm")(lambda x, *_: x)
    assert ran(rms_norm, x, gamma, 1e-5)[2] == reason


def test_an_argument_that_the_kernel_casts_may_have_any_dtype(acme):
    acme.kernel("rms_norm", dtypes=[torch.float32], casts="gamma")(lambda x, *_: x)
    refusal = bound_kernel("rms_norm", "acme").refusal
    assert refusal(X, X.double(), 1e-5, torch.float32) == ""
    assert refusal(X.double(), X, 1e-5, torch.float32) == "it has no float64 kernel"
    acme.kernel("layer_norm", casts="weight")(lambda x, *_: x)
    assert "it casts ['weight']" in bound_kernel("layer_norm", "acme").fault


def test_the_results_dtype_counts_too(acme):
    acme.kernel("rms_norm", dtypes=[torch.float32])(lambda x, *_: x)
    refusal = bound_kernel("rms_norm", "acme").refusal(X, X, 1e-5, torch.float16)
    assert refusal == "it has no float16 kernel"


def test_a_16_bit_kernel_is_not_declined_for_what_is_always_in_float32(acme):
    acme.kernel("roi_align", dtypes=[torch.float16])(REFERENCE.kernels["roi_align"].run)
    maps, rois = torch.randn(1, 2, 5, 5), torch.tensor([[0.0, 1, 1, 3, 4]])
    assert ran(roi_align, maps.half(), rois.half(), 2)[1] == "acme"
    assert ran(roi_align, maps, rois, 2)[2] == "it has no float32 kernel"


@pytest.mark.parametrize("name", [n for n, op in all_ops().items() if torch.float16 in op.dtypes])
def test_every_op_has_a_16_bit_call_that_a_16_bit_kernel_takes(acme, name):
    op = all_ops()[name]
    acme.kernel(op.name, dtypes=[torch.float16])(REFERENCE.kernels[op.name].run)
    refusals = []
    for make in op.samples.values():
        with watching(op) as arguments, compat.use_backend("reference"):
            op.function(*make(Draw(torch.float16)))
            refusals.append(bound_kernel(op.name, "acme").refusal(*arguments()))
    assert "" in refusals


def test_limits_give_the_reason_and_the_support_tables_text(acme):
    limits = [
        Limit("no empty tensor", lambda *tensors: all(each.numel() for each in tensors)),
        Limit("at most 3 channels", lambda gamma: len(gamma) <= 3),
        Limit("an eps above 0", lambda value: value > 0, of="eps"),
    ]
    acme.kernel("rms_norm", limits=limits, note="it is slow")(lambda x, *_: x)
    assert acme.kernels["rms_norm"].limits == (
        "no empty tensor; at most 3 channels; an eps above 0; it is slow"
    )
    assert ran(rms_norm, X, X, 1e-5)[1] == "acme"
    assert ran(rms_norm, torch.ones(0, 3), X, 1e-5)[2] == "it needs no empty tensor"
    assert ran(rms_norm, torch.ones(4), torch.ones(4), 1e-5)[2] == "it needs at most 3 channels"
    assert ran(rms_norm, X, X, 0.0)[2] == "it needs an eps above 0"


def test_limits_with_the_same_text_are_listed_once_and_all_enforced(acme):
    limits = [Limit("short", lambda x: len(x) < 9), Limit("short", lambda gamma: len(gamma) < 4)]
    acme.kernel("rms_norm", limits=limits)(lambda x, *_: x)
    assert acme.kernels["rms_norm"].limits == "short"
    assert ran(rms_norm, torch.ones(4), torch.ones(4), 1e-5)[2] == "it needs short"


def test_a_limit_on_an_argument_that_the_op_lacks_says_so(acme):
    acme.kernel("rms_norm", limits=[Limit("few", lambda weight: True)])(lambda x, *_: x)
    assert "asks for ['weight']" in ran(rms_norm, X, X, 1e-5)[2]


def test_a_limit_that_hides_its_parameters_must_name_its_arguments(acme, add_backend):
    acme.kernel("rms_norm", limits=[Limit("floats", torch.is_floating_point)])(lambda x, *_: x)
    named = Limit("floats", torch.is_floating_point, of="x")
    add_backend("named", priority=499).kernel("rms_norm", limits=[named])(lambda x, *_: x)
    _, backend, reason = ran(rms_norm, X, X, 1e-5)
    assert backend == "named"
    assert "the limit 'floats' needs `of`" in reason


def test_a_released_plug_ins_limits_stay_plain_text(acme):
    acme.kernel("rms_norm", limits="up to 8 channels")(lambda x, *_: x)
    assert acme.kernels["rms_norm"].limits == "up to 8 channels"
    assert ran(rms_norm, torch.ones(9), torch.ones(9), 1e-5)[1] == "acme"


@pytest.mark.parametrize("name", list(backends()))
def test_our_kernels_fit_their_ops(name):
    faults = {op: bound_kernel(op, name).fault for op in backends()[name].kernels}
    assert faults == dict.fromkeys(faults, "")


@pytest.mark.parametrize("name", list(backends()))
def test_our_kernels_spell_out_their_arguments(name):
    for op, kernel in backends()[name].kernels.items():
        contract, own = contract_of(op), tuple(signature(kernel.run).parameters)
        assert own[: len(contract.required)] == contract.required, op
        assert set(own) <= set(contract.names), op


def test_none_of_our_kernels_gives_its_limits_as_mere_text():
    for file in Path(compat.backends.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.keyword) and node.arg == "limits":
                assert not isinstance(node.value, ast.Constant | ast.JoinedStr), file


@pytest.mark.parametrize("name", list(all_ops()))
def test_options_come_last_and_have_plain_defaults(name):
    contract = contract_of(name)
    assert contract.names == (*contract.required, *contract.options)
    assert not any(isinstance(each, torch.Tensor) for each in contract.options.values())
