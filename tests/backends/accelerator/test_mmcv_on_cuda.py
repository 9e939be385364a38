"""The `upstream` backend over a real CUDA build of mmcv."""

import runpy
import warnings
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import compat
from compat._ops import all_ops
from compat.backends.upstream._libraries import mmcv
from compat.dispatch import Draw, backends

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or not mmcv.load(), reason="it needs a GPU and a compiled mmcv"
)

AWKWARD = runpy.run_path(str(Path(__file__).parents[1] / "upstream" / "mmcv_calls.py"))
OPS = all_ops()
SERVED = [
    name
    for name, kernel in backends()["upstream"].kernels.items()
    if kernel.needs is mmcv and name != "voxelize"
]
# The most waits of a call with its backward. Every other op has none.
WAITS = {"border_align": 1, "dynamic_scatter": 4, "nms": 1, "sigmoid_focal_loss": 2}
SAMPLES = {"deform_roi_pool": "unmoved", "filtered_lrelu": "fixed_taps"}


@pytest.fixture(autouse=True)
def _on_upstream(unchecked):
    with compat.use_backend("upstream"):
        yield


def arguments(name):
    samples = OPS[name].samples
    return samples[SAMPLES.get(name, next(iter(samples)))](Draw(torch.float32, "cuda"))


def step(name, args):
    """The first output, and the gradients for which it is its own incoming gradient."""
    output = OPS[name].function(*args)
    output = output if torch.is_tensor(output) else output[0]
    leaves = [arg for arg in args if torch.is_tensor(arg) and arg.requires_grad]
    grads = torch.autograd.grad(output, leaves, output.detach()) if output.requires_grad else ()
    return [output.detach(), *grads]


def waits_in(function, *args):
    function(*args)  # The first call sets the deferred checks up.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function(*args)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


@pytest.mark.parametrize(("name", "args"), AWKWARD["CALLS"])
def test_calls_that_mmcv_alone_would_get_wrong(name, args):
    actual = AWKWARD["results"](name, args, "upstream", "cuda")
    expected = AWKWARD["results"](name, args, "reference")
    assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", SERVED)
@pytest.mark.parametrize("busy", ["side", "default"])
def test_a_side_stream(name, busy):
    """A launch on the wrong stream would come too early or too late for the other's work."""
    expected, side = step(name, arguments(name)), torch.cuda.Stream()
    with torch.cuda.stream(side):
        args = arguments(name)
        values = args[0].detach().clone()
        args[0].detach().zero_()
        with torch.cuda.stream(side if busy == "side" else torch.cuda.default_stream()):
            torch.cuda._sleep(20_000_000)
        args[0].detach().copy_(values)
        actual = [tensor.clone() for tensor in step(name, args)]
    torch.cuda.synchronize()
    assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", SERVED)
def test_the_waits(name):
    assert waits_in(step, name, arguments(name)) <= WAITS.get(name, 0)


@pytest.mark.parametrize(
    "name", ["bezier_align", "riroi_align_rotated", "roi_align", "roi_align_rotated"]
)
def test_rois_with_a_sampling_ratio_do_not_wait(name):
    features, rois, size, scale, _, *rest = arguments(name)
    assert waits_in(step, name, (features, rois, size, scale, 2, *rest)) == 0


def captured(name, args):
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        step(name, args)
    with torch.cuda.graph(graph, stream=side):
        results = step(name, args)
    return graph, results


@pytest.mark.parametrize("name", sorted({*SERVED} - {*WAITS, "roi_align_rotated"}))
def test_a_graph_replays_it(name):
    args = arguments(name)
    graph, results = captured(name, args)
    args[0].detach().mul_(0.5)
    graph.replay()
    assert_close(results, step(name, args), equal_nan=True, rtol=1e-4, atol=1e-4)


def test_an_roi_that_would_hang_a_graph_is_an_error():
    args = arguments("roi_align")
    graph, (pooled, _) = captured("roi_align", args)
    args[1][0, 3], args[1][1, 3] = 1e9, torch.nan
    graph.replay()
    with pytest.raises(ValueError, match="too large"):
        compat.synchronize()
    assert pooled[0].isnan().all()
    assert (pooled[1] == 0).all()
    assert pooled[2].isfinite().all()


@pytest.mark.parametrize("name", ["group_points", "three_interpolate"])
@pytest.mark.parametrize("stray", [-1, 11, 2**31 - 1])
def test_a_stray_index_gives_nan_and_an_error(name, stray):
    args = arguments(name)
    expected = OPS[name].function(*args).detach()
    args[1][1, 2, 0] = stray
    expected[(1, slice(None), 2, 0)[: expected.dim()]] = torch.nan
    actual = step(name, args)[0]
    with pytest.raises(ValueError, match="outside the points"):
        compat.synchronize()
    assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("clamp", [None, 2.0])
def test_the_fused_filter_keeps_a_nan(clamp):
    x, taps = torch.randn(1, 1, 150, 150, device="cuda"), torch.full((12,), 1 / 12, device="cuda")
    x[0, 0, 70, 70] = torch.nan
    y = OPS["filtered_lrelu"].function(x, taps, taps, None, 2, 2, 11, 1.4, 0.2, clamp, False)
    assert y[0, 0, 70, 70].isnan()
    assert y[0, 0, :50].isfinite().all()
