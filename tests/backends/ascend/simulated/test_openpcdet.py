"""OpenPCDet's extensions on the NPU, and BEV pooling past the vendor's limits and in its traps."""

import mx_driving
import pytest
import torch
from torch_npu import simulator

import compat
from compat._ops import all_ops
from compat.dispatch import Draw

from ....migration.openpcdet_calls import entry_called, named_arguments

RUNS = torch.tensor([[4, 0, 2], [6, 0, 2], [3, 1, 4]])
BEV_POOLS = {"bev_pool": (9, 5), "bev_unpool": (5, 9)}
both_ways = pytest.mark.parametrize("op", BEV_POOLS)


@pytest.mark.filterwarnings("ignore:.*falls back")
@pytest.mark.parametrize("entry", named_arguments())
def test_each_entry_does_what_it_does_on_the_cpu(entry):
    given = list(named_arguments()[entry].values())
    for value in given:
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            value.add_(torch.rand_like(value))
    on_npu = [value.npu() if isinstance(value, torch.Tensor) else value for value in given]
    results = [entry_called(entry)(*args) for args in (on_npu, given)]
    torch.testing.assert_close([results[0], *on_npu], [results[1], *given], check_device=False)


def test_buffers_that_are_made_by_cudas_tensor_types():
    """OpenPCDet makes them so, and importing mx_driving has made them the NPU's."""
    xyz = torch.cuda.FloatTensor([[[0, 0, 0], [1, 0, 0], [5, 0, 0]]])
    temp, idx = torch.cuda.FloatTensor(torch.Size([1, 3])).fill_(1e10), torch.cuda.IntTensor(1, 2)
    entry_called("pointnet2_stack_cuda.farthest_point_sampling_wrapper")(1, 3, 2, xyz, temp, idx)
    assert (idx.device.type, idx.dtype, idx.tolist()) == ("npu", torch.int32, [[0, 2]])


@both_ways
@pytest.mark.parametrize(
    ("channels", "dtype"), [(3, torch.float16), (8, torch.bfloat16), (13_000, torch.float32)]
)
def test_bev_pooling_in_16_bits_or_past_the_cores_memory(agrees, op, channels, dtype):
    rows, others = BEV_POOLS[op]
    agrees(op, torch.randn(channels, rows).to(dtype).T.requires_grad_(), *RUNS, others)


def declined(op):
    args = all_ops()[op].samples["runs"](Draw(torch.float32, "npu"))
    with pytest.warns(compat.FallbackWarning), compat.trace() as trace:
        all_ops()[op].function(*args)
    return trace.calls[-1].declined["ascend"]


@both_ways
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_wrong_kernel_is_set_aside(first_use, op, direction):
    with simulator.fault("bev_pool", direction):
        assert "self-check" in declined(op)


@both_ways
def test_a_950_has_no_such_kernel(first_use, op):
    with simulator.chip("Ascend950PR_9599"):
        assert "a 910B or 910C" in declined(op)


def test_a_release_without_the_call_is_declined(first_use, monkeypatch):
    monkeypatch.delattr(mx_driving._C, "npu_bev_pool")
    assert "has no _C.npu_bev_pool" in declined("bev_pool")
