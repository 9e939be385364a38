"""Inputs past each of the vendor's limits, and into each of its traps."""

import itertools
from functools import partial

import pytest
import torch
from torch_npu import simulator

import compat
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat._ops import sparse
from compat._ops._parity_cases import all_cases
from compat._ops.attention.deformable import deformable_attention
from compat._ops.transformer.norm import rms_norm
from compat._ops.transformer.rotary import rotary
from compat.dispatch._checking.parity import mismatches
from compat.transformer_engine.common import recipe

A5 = "Ascend950PR_9599"


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def served(calls, op):
    return {call.backend for call in calls if call.op == op}


def convolution(kind, shape, size, channels, dtype=torch.float32, rows=40, **window):
    """A function of tensors, and those tensors. Some rows share a site."""
    sites = torch.stack([torch.randint(min(n, 6), (rows,)) for n in (2, *shape)], 1).int()
    window = sparse.make_window(len(shape), size, **window)
    build = sparse.submanifold_geometry if kind == "subm" else sparse.strided_geometry
    count = len(build(sites, shape, 2, window).out_indices) if kind == "inverse" else rows

    def run(features, weight, bias, sites):
        geometry = build(sites, shape, 2, window)
        return sparse.sparse_conv(
            features, weight, bias, geometry, kind == "inverse"
        ), geometry.out_indices

    sizes = (count, channels[0]), (channels[1], *window.size, channels[0]), channels[1:]
    return run, *[leaf(*size, dtype=dtype) for size in sizes], sites


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("kind", "shape", "size", "channels", "window"),
    [
        ("subm", (6, 7, 8), (1, 3, 3), (3, 5), {}),
        ("subm", (6, 7, 8), (3, 1, 3), (3, 5), {"dilation": (1, 4, 1)}),
        ("subm", (900, 800, 700), 3, (3, 5), {}),
        ("subm", (9,), 3, (3, 5), {}),
        ("subm", (6, 7, 8), (5, 3, 5), (3, 5), {}),
        ("subm", (6, 7), 7, (3, 5), {}),
        ("subm", (16_385,), 3, (3, 5), {}),
        ("subm", (7, 20_000), (3, 5), (3, 5), {}),
        ("subm", (20_000, 30_000), 3, (3, 5), {}),
        ("subm", (9,), 3, (1031, 3), {}),
        ("subm", (9,), 3, (3, 1031), {}),
        ("strided", (7, 6), (2, 3), (5, 3), {"stride": (3, 1)}),
        ("strided", (6, 6, 6), 1, (2, 1031), {"stride": 2}),
        ("inverse", (7, 6), 2, (1031, 3), {"stride": 2}),
        ("inverse", (6, 7, 8), (3, 1, 2), (5, 5), {"stride": 2, "padding": (1, 0, 0)}),
    ],
)
def test_sparse_layers_stay_on_the_vendors_kernel(
    on_both, dtype, kind, shape, size, channels, window
):
    calls = on_both(*convolution(kind, shape, size, channels, dtype, **window))
    assert served(calls, "sparse_conv") == {"ascend"}


@pytest.mark.parametrize(
    ("case", "window", "reason"),
    [
        (("subm", (6, 7, 8), 3), {"dilation": 2}, "dilation"),
        (("subm", (6, 7), 9), {}, "kernel sides up to 3, or 7"),
        (("strided", (6, 7, 8), 5), {"stride": 2}, "kernel sides up to 3, or 7"),
        (("subm", (20_000,) * 3, 3), {}, "16-bit strides"),
        (("subm", (3, 3, 3, 3), 3), {}, "up to 3 axes"),
        (("strided", (2000, 2000, 2000), 3), {"stride": 2}, r"2\^30 output cells"),
        (("strided", (6, 6, 6), 1), {"stride": 9, "padding": 1}, "one output row"),
        (("subm", (6, 7, 8), 3), {"rows": 0}, "empty"),
    ],
)
def test_other_sparse_layers_go_to_plain_torch(on_both, case, window, reason):
    run, *args = convolution(*case, (3, 5), **window)
    (call,) = [call for call in on_both(run, *args) if call.op == "sparse_conv"]
    assert call.backend == "portable"
    with compat.strict(), pytest.raises(compat.BackendError, match=reason):
        run(*[tensor.to("npu") for tensor in args])


@pytest.mark.parametrize("kind", ["subm", "strided", "inverse"])
def test_the_950_takes_odd_channels(on_both, kind):
    with simulator.chip(A5):
        calls = on_both(*convolution(kind, (6, 6), 3, (3, 5), stride=2))
    assert served(calls, "sparse_conv") == {"ascend"}


def test_a_second_derivative_is_refused_and_not_dropped():
    run, *args = convolution("strided", (6, 6, 6), 2, (16, 16), stride=2)
    args = [tensor.to("npu") for tensor in args]
    loss = run(*args)[0].sum() + args[0].square().sum()
    (grad,) = torch.autograd.grad(loss, args[0], create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.square().sum().backward()


def test_a_second_backward_through_an_inverse_layer_is_right():
    run, *args = convolution("inverse", (6, 6, 6), 2, (8, 8), stride=2)
    args = [tensor.to("npu") for tensor in args]
    loss = run(*args)[0].square().sum()
    first, second = (torch.autograd.grad(loss, args[0], retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("heads", "depth", "levels", "points"),
    [(11, 5, 2, 3), (2, 261, 1, 2), (1, 8, 3, 30), (1, 8, 67, 2)],
)
def test_attention_is_cut_to_fit(on_both, dtype, heads, depth, levels, points):
    each, shapes = (2, 3, heads, levels, points), torch.tensor([[2, 3]] * levels)
    value, locations = leaf(2, 6 * levels, heads, depth, dtype=dtype), torch.rand(*each, 2)
    args = value, shapes, None, locations.requires_grad_(), leaf(*each, dtype=dtype)
    assert served(on_both(deformable_attention, *args), "deformable_attention") == {"ascend"}


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("shape", [(2, 5, 3), (1, 40, 30), (1001, 2, 2), (2, 1, 1030)])
def test_rotary_takes_every_broadcast_at_any_size(on_both, shape, interleaved):
    for table, learns in itertools.product(
        itertools.product(*[{1, n} for n in shape]), (False, True)
    ):
        cos, sin = leaf(*table, 4).requires_grad_(learns), torch.randn(*table, 4)
        calls = on_both(rotary, leaf(*shape, 4), cos, sin, interleaved)
        assert served(calls, "rotary") == {"ascend"}


def test_float32_tables_are_not_rounded():
    x, table = torch.full((1, 1, 1, 2), 1000.0).half(), torch.full((1, 1, 1, 2), 1 + 2**-12)
    turned = rotary(x.to("npu"), table.to("npu"), torch.ones_like(table).to("npu"), False)
    assert turned[0, 0, 0, 0].item() == 1000 * 2**-12


def test_a_wide_rotary_axis_goes_to_the_reference(on_both):
    calls = on_both(rotary, leaf(1, 2, 1, 896), *torch.randn(2, 1, 2, 1, 896), False)
    assert "896" in calls[0].declined["ascend"]


@pytest.mark.parametrize(
    "dtypes", list(itertools.permutations([torch.float16, torch.bfloat16, torch.float32], 2))
)
def test_rms_norm_takes_mixed_dtypes_and_one_axis(on_both, dtypes):
    norm = partial(rms_norm, eps=0.5, zero_centred=False)
    calls = on_both(norm, leaf(9, dtype=dtypes[0]), leaf(9, dtype=dtypes[1]))
    assert served(calls, "rms_norm") == {"ascend"}


def test_the_950_passes_the_parity_suite_in_fp8():
    cases = [case for case in all_cases(compat.device()) if "fp8" in case.op.name]
    with simulator.chip(A5):
        for case in cases:
            if case.backend == "ascend" and case.sample not in ("empty", "tiles"):
                assert list(mismatches(case)) == [], str(case)


@pytest.mark.parametrize(("in_float32", "backend"), [(False, "ascend"), (True, "reference")])
def test_the_950_multiplies_tiles_as_mxfp8_if_their_scales_allow(on_both, in_float32, backend):
    def run(x, weight):
        layer = te.Linear(150, 131, bias=False, device=x.device)
        with te.autocast(recipe=recipe.Float8BlockScaling(in_float32)):
            return torch.func.functional_call(layer, {"weight": weight}, x)

    with simulator.chip(A5):
        calls = on_both(run, leaf(140, 150), leaf(131, 150))
        assert te.is_fp8_block_scaling_available()
    assert {call.backend for call in calls if call.op == "fp8_matmul"} == {backend}


@pytest.mark.parametrize(("chip", "backend"), [("Ascend910B1", "reference"), (A5, "ascend")])
@pytest.mark.parametrize(
    "chosen",
    [
        recipe.DelayedScaling(),
        recipe.Float8CurrentScaling(),
        recipe.MXFP8BlockScaling(),
        recipe.MXFP8BlockScaling(fp8_format=recipe.Format.HYBRID, scale_rounding="down"),
    ],
)
def test_fp8_is_native_on_the_950_and_emulated_elsewhere(on_both, chip, backend, chosen):
    def run(x, weight, bias):
        layer = te.Linear(70, 19, device=x.device)
        for _ in range(2):
            with te.autocast(recipe=chosen):
                y = torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)
        return y

    with simulator.chip(chip):
        calls = on_both(run, leaf(7, 70), leaf(19, 70), leaf(19))
        assert te.is_fp8_available() == te.is_mxfp8_available() == (backend == "ascend")
    assert {call.backend for call in calls if call.op != "fp8_amax"} == {backend}


@pytest.mark.parametrize(
    ("chip", "version"),
    [("Ascend910B3", "A2"), ("Ascend910_9391", "A3"), (A5, "A5"), ("Ascend310P3", "MAX_VERSION")],
)
def test_the_ports_npu_version(chip, version):
    with simulator.chip(chip):
        assert te.utils.get_npu_version().name == version
        assert te.utils.check_npu_version(te.constants.NPUVersion.A3) == (version != "A2")


def test_mx_drivings_patches_change_no_choice():
    spconv.SubMConv3d(1, 1, 3)
    assert torch.cuda.is_available()
    with compat.trace() as trace:
        for place in ("cpu", "npu"):
            te.ops.SiLU()(torch.ones(2, device=place))
    assert [call.backend == "ascend" for call in trace.calls] == [False, True]
    assert compat.device().type == "npu"
