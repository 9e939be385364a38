"""The portable kernels of StyleGAN's filters, CARAFE, PAConv and furthest-point sampling."""

import random
from functools import partial

import pytest
import torch
from torch.autograd.functional import jacobian
from torch.testing import assert_close

import compat
from compat._ops import all_ops
from compat.backends._shared.points import pairs as _point_pairs
from compat.backends._shared.scatter import row_sums as _row_sums
from compat.backends.portable import _host
from compat.backends.portable.image import carafe as carafe_kernel
from compat.dispatch import Draw
from compat.dispatch._checking.compare import outputs_and_gradients

pytestmark = [pytest.mark.only_backend("portable"), pytest.mark.usefixtures("backend")]

OPS = {name: op.function for name, op in all_ops().items()}


def assert_like_the_reference(op, *args, served_by="portable"):
    with compat.trace() as trace:
        actual = outputs_and_gradients(OPS[op], args)
    assert [call.backend for call in trace.calls] == [served_by]
    with compat.use_backend("reference"):
        assert_close(actual, outputs_and_gradients(OPS[op], args))


def any_taps(draw, pick):
    shape = pick.choice([None, (1,), (4,), (5,), (1, 3), (4, 2)])
    return shape and draw.floats(draw.raw_normal(*shape), grad=pick.random() < 0.25)


@pytest.mark.parametrize("seed", range(40))
def test_resampling_with_any_factors_and_margins(seed):
    draw, pick = Draw(torch.float64, seed=seed), random.Random(seed)
    up, down = ([pick.randint(1, 3) for _ in range(2)] for _ in range(2))
    pads = [pick.randint(-3, 7) for _ in range(4)]
    x, taps = draw.normal(2, 3, 13, 11).mT, any_taps(draw, pick)
    assert_like_the_reference("upfirdn2d", x, taps, up, down, pads, seed % 2, -1.5)


@pytest.mark.parametrize("up", [1, 2])
@pytest.mark.parametrize("pads", [(-9, 12, 0, 1), (12, -9, 9, -7)])
def test_resampling_that_crops_the_whole_input_away(up, pads):
    draw = Draw(torch.float64)
    taps = draw.raw_normal(2, 3)
    assert_like_the_reference("upfirdn2d", draw.normal(1, 2, 3, 3), taps, up, 2, pads, False, 1)


@pytest.mark.parametrize("seed", range(12))
def test_the_filtered_activation_a_few_channels_at_a_time(monkeypatch, seed):
    monkeypatch.setattr(_point_pairs, "_PAIRS_ON_A_CPU", 1)
    draw, pick = Draw(torch.float64, seed=seed), random.Random(seed)
    filters, bias = (any_taps(draw, pick), any_taps(draw, pick)), draw.normal(5)
    factors, pads = (pick.randint(1, 3), pick.randint(1, 3)), (4, -1, -2, 5)
    options = 1.3, pick.choice([0, 0.2, 3]), pick.choice([None, 0.8]), seed % 2
    args = draw.normal(2, 5, 7, 9), *filters, bias if seed % 3 else None, *factors, pads, *options
    assert_like_the_reference("filtered_lrelu", *args)


@pytest.mark.parametrize(
    ("shape", "served_by"),
    [((0, 2, 3, 3), "portable"), ((2, 0, 3, 3), "reference"), ((2, 2, 0, 3), "reference")],
)
def test_filters_of_empty_maps(shape, served_by):
    x, taps = Draw(torch.float64).normal(*shape), torch.randn(2, dtype=torch.float64)
    check = partial(assert_like_the_reference, served_by=served_by)
    check("upfirdn2d", x, taps, 2, 1, 2, False, 1)
    check("filtered_lrelu", x, taps, taps, None, 2, 2, 2, 1, 0.2, None, False)


@pytest.mark.parametrize("values", [1, 2**22])
@pytest.mark.parametrize("shape", [(2, 6, 5, 3), (1, 3, 1, 1), (0, 3, 2, 2), (2, 0, 2, 2)])
@pytest.mark.parametrize(("size", "groups", "scale"), [(1, 1, 1), (3, 3, 2), (5, 1, 3)])
def test_carafe_a_few_channels_at_a_time(monkeypatch, values, shape, size, groups, scale):
    monkeypatch.setattr(carafe_kernel, "_VALUES", values)
    draw, (batch, _, height, width) = Draw(torch.float64), shape
    masks = draw.normal(batch, groups * size**2, height * scale, width * scale)
    args = draw.normal(*shape), masks, size, groups, scale
    assert_like_the_reference("carafe", *args, served_by="portable" if shape[1] else "reference")


@pytest.mark.parametrize("fused", ["cpu", None])
@pytest.mark.parametrize("empty_axis", [None, 0, 1, 2, 4])
def test_scored_offsets_with_an_axis_empty(monkeypatch, fused, empty_axis):
    monkeypatch.setattr(_row_sums, "_WITH_FUSED_BAGS", fused)
    monkeypatch.setattr(_row_sums, "_STEP", 200)
    sizes = [0 if axis == empty_axis else size for axis, size in enumerate((2, 5, 3, 4, 7))]
    draw, (batch, groups, members, kernels, channels) = Draw(torch.float64), sizes
    banks = [draw.normal(batch, 9, channels, kernels).mT for _ in range(2)]
    indices = draw.integers(9, batch, groups, members)
    scores = draw.normal(*indices.shape, kernels)
    assert_like_the_reference("assign_score_withk", scores, *banks, indices)


def scored_offsets(draw):
    function = partial(OPS["assign_score_withk"], knn_idx=draw.integers(3, 1, 2, 2))
    return function, (draw.normal(1, 2, 2, 2), draw.normal(1, 3, 2, 2), draw.normal(1, 3, 2, 2))


def resampling(draw):
    taps = draw.floats(draw.raw_normal(3), grad=False)
    return lambda x: OPS["upfirdn2d"](x, taps, 2, 3, (2, -1), False, 2), (draw.normal(1, 2, 3, 4),)


def filtered_activation(draw):
    taps = draw.floats(draw.raw_normal(3), grad=False)

    def function(x, bias):
        return OPS["filtered_lrelu"](x, taps, taps, bias, 2, 2, 1, 1.4, 0.2, 2, False)

    return function, (draw.normal(1, 2, 3, 4), draw.normal(2))


def reassembly(draw):
    return lambda *pair: OPS["carafe"](*pair, 3, 1, 2), (
        draw.normal(1, 2, 1, 2),
        draw.normal(1, 9, 2, 4),
    )


@pytest.mark.parametrize("make", [resampling, filtered_activation, reassembly, scored_offsets])
class TestWhatAutogradOffers:
    def test_second_derivatives(self, make):
        function, args = make(Draw(torch.float64))
        assert torch.autograd.gradgradcheck(function, args, fast_mode=True)

    def test_every_way_to_a_jacobian(self, make):
        function, args = make(Draw(torch.float64))
        expected, y = jacobian(function, args), function(*args)
        assert_close(jacobian(function, args, vectorize=True), expected)
        for transform in (torch.func.jacrev, torch.func.jacfwd):
            assert_close(transform(function, tuple(range(len(args))))(*args), expected)
        basis = torch.eye(y.numel(), dtype=y.dtype).view(-1, *y.shape)
        rows = torch.func.vmap(lambda grad: torch.autograd.grad(y, args, grad))(basis)
        assert_close(rows, tuple(each.flatten(0, 3) for each in expected))

    def test_the_result_may_be_changed_in_place(self, make):
        function, args = make(Draw(torch.float64))
        assert torch.autograd.gradcheck(lambda *a: function(*a).mul_(2), args, fast_mode=True)

    def test_backward_keeps_its_precision_inside_autocast(self, make):
        function, args = make(Draw(torch.float32))
        loss = function(*args).square().sum()
        expected = torch.autograd.grad(loss, args, retain_graph=True)
        with torch.autocast("cpu"):
            assert_close(torch.autograd.grad(loss, args), expected)

    def test_compiled(self, make):
        function, args = make(Draw(torch.float32))
        torch.compiler.reset()
        whole = make is not scored_offsets  # On a CPU, its indices are checked in Python.
        compiled = torch.compile(function, backend="aot_eager", fullgraph=whole)
        assert_close(*[outputs_and_gradients(each, args) for each in (compiled, function)])


def test_furthest_points_stay_on_the_device_where_the_host_cannot_help(monkeypatch):
    check = partial(assert_like_the_reference, "furthest_point_sample", served_by="reference")
    check(torch.randn(129, 5, 3), 3)
    monkeypatch.setattr(_host, "why_no_compiled_kernels", lambda: "no compiler")
    check(torch.randn(2, 5, 3), 3)


def test_furthest_points_under_torchs_transforms():
    clouds = torch.tensor([0.0, 1, -7, 4, 9]).view(1, 5, 1).repeat(1, 1, 3)

    def sample(xyz):
        return OPS["furthest_point_sample"](xyz, 4)

    compiled = torch.compile(sample, backend="aot_eager", fullgraph=True)
    assert compiled(clouds).tolist() == [[0, 4, 2, 3]]
    assert torch.func.vmap(sample)(clouds[None]).tolist() == [[[0, 4, 2, 3]]]
    assert sample(clouds.to("meta")).shape == (1, 4)
