"""The portable kernels where their work comes in several parts, and under torch's transforms."""

import subprocess
import sys

import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian
from torch.testing import assert_close

import compat
from compat._ops import all_ops, sparse
from compat._ops.attention.deformable import deformable_attention
from compat._ops.boxes import nms
from compat._ops.image.correlation import correlation
from compat._ops.sparse.geometry import sample_indices
from compat.backends.portable import _host
from compat.backends.portable.attention import deformable as attention_kernel
from compat.backends.portable.boxes import _sweep
from compat.backends.portable.sparse import _bands as _sparse_bands
from compat.backends.portable.sparse import conv as conv_kernel
from compat.dispatch import Draw
from compat.dispatch._checking.compare import outputs_and_gradients
from compat.dispatch._checking.parity import Case, mismatches

pytestmark = [pytest.mark.only_backend("portable"), pytest.mark.usefixtures("backend")]


def assert_like_the_reference(op, function, *args):
    with compat.trace() as trace:
        actual = outputs_and_gradients(function, args)
    assert {call.backend for call in trace.calls if call.op == op} == {"portable"}
    with compat.use_backend("reference"):
        assert_close(actual, outputs_and_gradients(function, args))


@pytest.mark.parametrize(("padding", "values"), [(0, 1), (300, 20_000), (2**17, 2**26)])
@pytest.mark.parametrize("kind", ["submanifold", "strided", "transposed", "inverse"])
def test_convolution_in_any_bands_and_steps(monkeypatch, kind, padding, values):
    monkeypatch.setattr(_sparse_bands, "_PADDING_ON_A_CPU", padding)
    monkeypatch.setattr(conv_kernel, "_VALUES_ON_A_CPU", values)
    draw, shape, inverse = Draw(torch.float64), (3, 31, 23), kind == "inverse"
    window = sparse.make_window(3, (7, 3, 3), (1, 2, 1), (3, 1, 1))  # Some taps have no pair.
    build = getattr(sparse, "strided_geometry" if inverse else f"{kind}_geometry")
    geometry = build(sample_indices(draw, 1501, shape), shape, 2, window)
    features = draw.normal(len(geometry.out_indices) if inverse else 1501, 3)
    args = features, draw.normal(5, *window.size, 3), draw.normal(5), geometry, inverse
    assert_like_the_reference("sparse_conv", sparse.sparse_conv, *args)


def test_no_two_additions_of_a_convolutions_call_meet(monkeypatch):
    """An accelerator would make them in any order, and the last bits would vary."""
    monkeypatch.setattr(_sparse_bands, "_PADDING_ON_A_CPU", 2**17)
    index_add_, repeats = torch.Tensor.index_add_, []

    def watched(sums, axis, rows, values):
        real = rows[values.any(1)]
        repeats.append(len(real) - len(real.unique()))
        return index_add_(sums, axis, rows, values)

    monkeypatch.setattr(torch.Tensor, "index_add_", watched)
    draw = Draw(torch.float32)
    sites = sample_indices(draw, 300, (6, 7, 8)).unique(dim=0)
    geometry = sparse.submanifold_geometry(sites, (6, 7, 8), 2, sparse.make_window(3, 3))
    features, weight = draw.normal(len(sites), 2), draw.normal(2, 3, 3, 3, 2)
    sparse.sparse_conv(features, weight, None, geometry).sum().backward()
    assert repeats == [0] * 6


@pytest.mark.parametrize("fused", [("cpu",), ()])
@pytest.mark.parametrize("sample", ["odd", "unusual"])
def test_attention_in_parts(monkeypatch, sample, fused):
    monkeypatch.setattr(attention_kernel, "_VALUES_ON_A_CPU", 25_000 if sample == "odd" else 1)
    monkeypatch.setattr(attention_kernel, "_WITH_FUSED_BAGS", fused)
    args = all_ops()["deformable_attention"].samples[sample](Draw(torch.float64))
    assert_like_the_reference("deformable_attention", deformable_attention, *args)


@pytest.mark.parametrize(
    ("width", "reach", "jump"),
    [(97, 2, 1), (64, 3, (1, 8)), (131, 9, 2), (5, 4, (3, 2)), (70, 0, 1)],
)
def test_correlation_in_tiles(width, reach, jump):
    draw = Draw(torch.float64)
    maps = draw.normal(2, 3, 4, width), draw.normal(2, 3, 4, width)
    assert_like_the_reference("correlation", correlation, *maps, 1, reach, 1, 0, 1, jump)


@pytest.mark.parametrize("budget", [(1, 1), (3000, 20_000), (2**24, 2**28)])
@pytest.mark.parametrize("labels", [1, 7, 400])
@pytest.mark.parametrize("threshold", [-0.5, 0, 0.4])
def test_suppression_in_any_strips_and_rounds(monkeypatch, budget, labels, threshold):
    monkeypatch.setattr(_host, "why_no_compiled_kernels", lambda: "no compiler")
    monkeypatch.setattr(_sweep, "_ON_A_CPU", _sweep._Budget(*budget))
    low = 40 * torch.randn(301, 2)
    boxes, scores = torch.cat([low, low + 40 * torch.rand(301, 2)], 1), torch.randn(301)
    args = boxes, scores, torch.randint(labels, (301,)), threshold
    assert_like_the_reference("nms", nms.nms, *args)
    assert_like_the_reference("nms_match", nms.nms_match, boxes, scores, threshold)


@pytest.mark.parametrize(
    ("lacking", "served"),
    [
        (["numpy"], {"nms", "nms_rotated", "soft_nms"}),
        (["compiled_kernels"], {"nms", "nms_rotated", "nms_quadri", "nms_match"}),
        (["numpy", "compiled_kernels"], set()),
    ],
)
def test_suppression_with_what_is_installed(monkeypatch, lacking, served):
    if "compiled_kernels" not in lacking and (reason := _host.why_no_compiled_kernels()):
        pytest.skip(reason)
    for name in lacking:
        monkeypatch.setattr(_host, f"why_no_{name}", lambda: "it is missing")
    with compat.trace() as trace:
        for op in [op for name, op in all_ops().items() if "nms" in name]:
            for sample in op.samples:
                assert list(mismatches(Case(op, sample, "portable", torch.float32))) == []
    assert {call.op for call in trace.calls if call.backend == "portable"} == served


def convolution(draw):
    sites = sample_indices(draw, 9, (5, 4))

    def function(features, weight):
        geometry = sparse.submanifold_geometry(sites, (5, 4), 2, sparse.make_window(2, 3))
        return sparse.sparse_conv(features, weight, None, geometry)

    return function, (draw.normal(9, 2), draw.normal(3, 3, 3, 2))


def attention(draw):
    shapes = torch.tensor([[2, 3], [1, 2]])

    def function(value, locations, weights):
        return deformable_attention(value, shapes, None, locations, weights)

    locations = draw.floats(0.5 + 0.4 * draw.raw_normal(1, 2, 2, 2, 1, 2))
    return function, (draw.normal(1, 8, 2, 3), locations, draw.normal(1, 2, 2, 2, 1))


def cost_volume(draw):
    def function(first, second):
        return correlation(first, second, 1, 1, 1, 0, 1, 1)

    return function, (draw.normal(1, 2, 2, 3), draw.normal(1, 2, 2, 3))


@pytest.mark.parametrize("make", [convolution, attention, cost_volume])
class TestWhatAutogradOffers:
    def test_second_derivatives(self, make):
        function, args = make(Draw(torch.float64))
        assert torch.autograd.gradgradcheck(function, args, fast_mode=True)

    def test_every_way_to_a_jacobian(self, make):
        function, args = make(Draw(torch.float64))
        expected = jacobian(function, args)
        assert_close(jacobian(function, args, vectorize=True), expected)
        for transform in (torch.func.jacrev, torch.func.jacfwd):
            assert_close(transform(function, tuple(range(len(args))))(*args), expected)
        with forward_ad.dual_level():
            dual = function(forward_ad.make_dual(args[0], torch.ones_like(args[0])), *args[1:])
            tangent = forward_ad.unpack_dual(dual).tangent
        assert_close(tangent, expected[0].flatten(dual.dim()).sum(-1))

    def test_one_gradient_at_a_time(self, make):
        function, args = make(Draw(torch.float64))
        for wanted, expected in zip(args, jacobian(function, args), strict=True):
            given = [arg if arg is wanted else arg.detach() for arg in args]
            (actual,) = torch.autograd.grad(function(*given).sum(), wanted)
            assert_close(actual, expected.reshape(-1, *wanted.shape).sum(0))

    def test_compiled(self, make):
        function, args = make(Draw(torch.float32))
        torch.compiler.reset()
        compiled = torch.compile(function, backend="aot_eager", fullgraph=make is not convolution)
        assert_close(*[outputs_and_gradients(each, args) for each in (compiled, function)])


@pytest.mark.parametrize("make", [convolution, attention])
def test_our_own_backward_keeps_its_precision_inside_autocast(make):
    function, args = make(Draw(torch.float32))
    loss = function(*args).square().sum()
    expected = torch.autograd.grad(loss, args, retain_graph=True)
    with torch.autocast("cpu"):
        assert_close(torch.autograd.grad(loss, args), expected)


def test_suppression_under_torchs_transforms():
    boxes, scores = torch.tensor([[0, 0, 4, 4.0], [0, 0, 4, 3], [5, 5, 6, 6]]), torch.arange(3.0)

    def kept_scores(scores):
        return scores[nms.nms(boxes, scores, None, 0.5)].sum()

    assert torch.func.grad(kept_scores)(scores).tolist() == [0, 1, 1]
    assert torch.compile(kept_scores, backend="eager")(scores) == 3


FLOWNET = """
import torch
import compat
from compat._bench.measure import peak_extra_bytes
from compat.mmcv.ops import Correlation

layer, maps = Correlation(max_displacement=10, dilation_patch=2), torch.randn(2, 2, 256, 48, 64)
with compat.use_backend("portable"):
    print(peak_extra_bytes(lambda: [layer(*maps).shape for _ in range(3)], torch.device("cpu")))
"""


def test_correlation_does_not_fragment_the_heap():
    done = subprocess.run([sys.executable, "-c", FLOWNET], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 200 * 2**20
