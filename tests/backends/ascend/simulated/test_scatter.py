"""torch_scatter's reductions by the vendor's kernels, and by plain torch where those decline."""

import pytest
import torch
from costs import measure
from torch_npu import simulator

import compat
from compat import torch_scatter as ts
from compat.backends.ascend.scatter import _largest

CALLS = {"sum": "scatter_add", "mean": "scatter_mean", "min": "scatter_max", "max": "scatter_max"}


def rows_and_index(rows=300, channels=5):
    return torch.randn(rows, channels).round().requires_grad_(), torch.randint(20, (rows,)) * 2


@pytest.mark.parametrize("reduction", CALLS)
@pytest.mark.parametrize("channels", [2, 131])
def test_the_vendors_kernels_give_the_cpus_results(agrees, reduction, channels):
    src, index = rows_and_index(channels=channels)
    with simulator.watch() as seen:
        agrees("scatter_reduce", src, index, 0, None, 45, reduction)
        agrees("segment_reduce", src, torch.tensor([3, 3, 90, 91, 280, 280]), None, reduction)
    assert set(seen.vendor) == {CALLS[reduction]}


def test_more_groups_than_the_vendor_takes_are_done_in_parts(agrees, monkeypatch):
    monkeypatch.setattr(_largest, "_MOST_GROUPS", 8)
    agrees("scatter_reduce", *rows_and_index(), 0, None, 60, "max")


@pytest.mark.parametrize("reduction", CALLS)
def test_a_wrong_kernel_is_set_aside(first_use, reduction):
    src, index = rows_and_index(channels=8)
    with simulator.fault(CALLS[reduction]), pytest.warns(compat.FallbackWarning) as warned:
        result = ts.scatter(src.to("npu"), index.to("npu"), 0, reduce=reduction)
    assert any("set aside" in str(warning.message) for warning in warned)
    torch.testing.assert_close(result.cpu(), ts.scatter(src, index, 0, reduce=reduction))


@pytest.mark.parametrize("reduction", [*CALLS, "mul"])
def test_integers_are_left_to_plain_torch(on_both, reduction):
    src, index = torch.randint(-3, 4, (60, 3)), torch.randint(20, (60,))
    calls = on_both(lambda *args: ts.scatter(*args, 0, reduce=reduction), src, index)
    assert {call.backend for call in calls} == {"reference"}


def test_a_compiled_call_keeps_the_vendors_kernels():
    def pools(src, index):
        return ts.scatter_max(src, index, 0, None, 45)[0] + ts.scatter_mean(src, index, 0, None, 45)

    src, index = rows_and_index(rows=8)
    with compat.trace() as trace:
        result = torch.compile(pools, backend="eager")(src.to("npu"), index.to("npu"))
    assert {call.backend for call in trace.calls} == {"ascend"}
    torch.testing.assert_close(result.cpu(), pools(src, index))


@pytest.mark.parametrize("rows", [100, 5000])
@pytest.mark.parametrize(("reduction", "waits"), [("sum", 1), ("mean", 1), ("mul", 1), ("max", 2)])
def test_plain_torch_waits_a_fixed_number_of_times_and_stays_on_the_cores(reduction, waits, rows):
    src, index = (tensor.to("npu") for tensor in rows_and_index(rows))
    with simulator.watch() as seen:
        measure(lambda: ts.scatter(src.clone(), index, 0, reduce=reduction))
    assert (seen.waits, seen.ai_cpu.total()) == (waits, 0)
    assert not any("scatter_reduce" in name for name in seen.aten)
