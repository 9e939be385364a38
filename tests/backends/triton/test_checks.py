"""The kernels that check their own indices: without a wait, and in a CUDA graph."""

from math import nan

import pytest
import torch

import compat
from compat._base import deferred_checks as _deferred
from compat._ops.attention.deformable import deformable_attention
from compat._ops.losses.focal import sigmoid_focal_loss
from compat._ops.points.gather import group_points, three_interpolate
from compat._ops.rois.align import roi_align

pytestmark = pytest.mark.only_backend("triton")
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def pool(maps, rois):
    return roi_align(maps, rois, (2, 3), 0.5, 2, "avg", True)


def pool_inputs():
    corners = torch.rand(3, 2) * 8
    rois = torch.cat([torch.randint(2, (3, 1)), corners, corners + torch.rand(3, 2) * 9], 1)
    return [torch.randn(2, 5, 7, 9, requires_grad=True), rois]


def group_inputs():
    return [torch.randn(2, 5, 11, requires_grad=True), torch.randint(11, (2, 7, 3))]


def interpolate_inputs():
    return [*group_inputs(), torch.randn(2, 7, 3, requires_grad=True)]


def attention_inputs():
    shapes = torch.tensor([[4, 5], [2, 3]])[:, torch.randperm(2)]
    shares = torch.rand(2, 3, 2, 2, 2, 2), torch.randn(2, 3, 2, 2, 2)
    value = torch.randn(2, 26, 2, 4, requires_grad=True)
    return [value, shapes, torch.tensor([0, 20]), *[tensor.requires_grad_() for tensor in shares]]


def focal_loss(reduction):
    return lambda x, target, weight: sigmoid_focal_loss(x, target, 2, 0.25, weight, reduction)


def focal_inputs():
    return [torch.randn(4, 5, requires_grad=True), torch.tensor([5, 2, -1, 0]), torch.rand(5)]


CALLS = {
    "sigmoid_focal_loss": (focal_loss("none"), focal_inputs),
    "sigmoid_focal_loss, summed": (focal_loss("sum"), focal_inputs),
    "roi_align": (pool, pool_inputs),
    "group_points": (group_points, group_inputs),
    "three_interpolate": (three_interpolate, interpolate_inputs),
    "deformable_attention": (deformable_attention, attention_inputs),
}
# The op, which input is spoilt, where and with what, and the results that this reaches.
FAULTS = [
    ("sigmoid_focal_loss", 1, 1, 6, 1),
    ("sigmoid_focal_loss, summed", 1, 3, 2**32, ...),
    ("roi_align", 1, (1, 0), 2, 1),
    ("roi_align", 1, (0, 0), -0.5, 0),
    ("roi_align", 1, (2, 0), nan, 2),
    ("group_points", 1, (1, 4, 2), 11, (1, slice(None), 4, 2)),
    ("group_points", 1, (0, 0, 0), -(2**40), (0, slice(None), 0, 0)),
    ("three_interpolate", 1, (1, 6, 1), 2**32, (1, slice(None), 6)),
    ("deformable_attention", 1, (1, 0), 2**32 + 2, ...),
    ("deformable_attention", 1, (1, 0), 4, ...),
    ("deformable_attention", 2, 1, 21, ...),
    ("deformable_attention", 2, 0, -(2**40), ...),
]
every_fault = pytest.mark.parametrize(("op", "spoilt", "place", "value", "reached"), FAULTS)
# The reference shows what every kernel gets that leaves the check to the definition.
both_checks = pytest.mark.parametrize("kernels", ["triton", "reference"])


@pytest.fixture(autouse=True)
def _deferring(device, monkeypatch):
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {device.type})


def placed(inputs, device):
    return [x.detach().to(device, copy=True).requires_grad_(x.requires_grad) for x in inputs]


def train(op, inputs, ignored=None):
    output = CALLS[op][0](*inputs)
    incoming = torch.arange(output.numel(), device=output.device).cos().view(output.shape)
    if ignored is not None:
        incoming[ignored] = 0
    grads = torch.autograd.grad(output, [x for x in inputs if x.requires_grad], incoming)
    return [output.detach(), *grads]


def on_the_cpu(op, inputs, reached=None):
    """The results of good inputs, as they would be if a fault had reached some of them."""
    with compat.use_backend("reference"):
        results = train(op, inputs, reached)
    if reached is not None:
        results[0][reached] = nan
    return results


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False)


def raises_once(op):
    with pytest.raises(ValueError, match=f"^{op.split(',')[0]}: .*an earlier call"):
        compat.synchronize()
    compat.synchronize()


@every_fault
def test_a_fault_is_nan_without_a_gradient_and_raised_later(
    device, op, spoilt, place, value, reached
):
    inputs = CALLS[op][1]()
    expected = on_the_cpu(op, inputs, reached)
    inputs[spoilt][place] = value
    assert_same(train(op, placed(inputs, device)), expected)
    raises_once(op)


@pytest.mark.parametrize("op", CALLS)
def test_the_definition_leaves_the_check_to_the_kernel(device, op):
    function, make = CALLS[op]
    inputs = placed(make(), device)
    function(*inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*inputs)
    assert not {"aten::where", "aten::any"} & {event.name for event in profile.events()}


def test_a_compiled_call_raises_an_earlier_fault(device):
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True)
    maps, rois = placed(pool_inputs(), device)
    assert compiled(maps, rois + 2).isnan().all().item()
    with pytest.raises(ValueError, match=r"^roi_align: .*an earlier call"):
        compiled(maps, rois)
    assert torch.equal(compiled(maps, rois), pool(maps, rois))


@needs_a_gpu
@both_checks
@pytest.mark.parametrize("op", CALLS)
def test_nothing_waits(device, op, kernels):
    inputs = placed(CALLS[op][1](), device)
    with compat.use_backend(kernels):
        train(op, inputs)
        torch.cuda.set_sync_debug_mode("error")
        try:
            results = train(op, inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_same(results, on_the_cpu(op, placed(inputs, "cpu")))


@needs_a_gpu
@both_checks
@every_fault
def test_a_graph_checks_every_replay(device, kernels, op, spoilt, place, value, reached):
    make, graph = CALLS[op][1], torch.cuda.CUDAGraph()
    static = placed(make(), device)
    with compat.use_backend(kernels):
        train(op, placed(static, device))
        with torch.cuda.graph(graph):
            results = train(op, static)

    for is_bad in (False, True, False, True):
        inputs = make()
        expected = on_the_cpu(op, inputs, reached if is_bad else None)
        if is_bad:
            inputs[spoilt][place] = value
        for target, source in zip(static, inputs, strict=True):
            target.detach().copy_(source.detach())
        graph.replay()
        assert_same(results, expected)
        if is_bad:
            raises_once(op)
        compat.synchronize()
