"""What would wait on a GPU, counted on the simulated device while that checks as a GPU does.

On a GPU a copy from the host waits too, so those count. None of these calls' CUDA kernels waits.
"""

import pytest
import torch
from costs import measure
from model_calls import costs_of
from torch.utils._pytree import tree_map_only

from compat._base import deferred_checks
from compat._extensions.bevdet.bev_pool_v2_ext import bev_pool_v2_forward
from compat._ops.scatter.bev_grids import pool_frustum_columns
from compat.backends._shared.scatter import segments
from compat.backends.portable import _host

from ....migration.openpcdet_calls import entry_called, named_arguments

OPS = """
    attention bev_pool bev_unpool deformable_aggregation frustum_pool frustum_unpool
    geometric_kernel_attention group_rows grouped_matmul grouped_weight_gradient moe_permute
    moe_route moe_unpermute segment_reduce ungroup_rows voxel_pool voxel_query
"""
# The stacked searches wait in plain torch, and `triton/test_costs.py` holds their kernels.
WAITING = ("vector_pool", "query_", "stack_farthest")
STACKED_SEARCHES = "pointnet2_stack_cuda.ball_query", "pointnet2_stack_cuda.three_nn"
ENTRIES = [
    name
    for name in named_arguments()
    if not (name.partition(".")[2].startswith(WAITING) or name.startswith(STACKED_SEARCHES))
]


@pytest.fixture(autouse=True)
def _as_a_gpu(monkeypatch):
    monkeypatch.setattr(deferred_checks, "DEVICE_TYPES", {"npu"})
    monkeypatch.setattr(deferred_checks, "_boards", {})
    monkeypatch.setattr(segments, "_WITHOUT_SCATTER_REDUCE", None)
    monkeypatch.setattr(_host, "why_no_compiled_kernels", lambda: "a GPU keeps its sampling")
    # A flag's copy to pinned memory does not wait, but the simulator would count it.
    board = deferred_checks._polled_board(torch.zeros(1).npu().device)
    for check in board.free:
        check.copied = check.flag.clone()


def waits(costs):
    return costs.waits + costs.uploads


def waits_in(function, *args):
    return waits(measure(function, *tree_map_only(torch.Tensor, torch.Tensor.npu, args)))


@pytest.mark.parametrize("name", OPS.split())
def test_an_op_does_not_wait(name):
    assert waits(costs_of(name, shrink=128)) == 0


@pytest.mark.parametrize("entry", ENTRIES)
def test_an_entry_of_openpcdet_does_not_wait(entry):
    assert waits_in(entry_called(entry), *named_arguments()[entry].values()) == 0


def test_bevdets_pooling_waits_once_for_its_intervals():
    ranks, out = torch.tensor([0, 0, 1], dtype=torch.int32), torch.zeros(1, 1, 1, 2, 4)
    intervals = torch.tensor([[2, 1], [0, 2]], dtype=torch.int32)
    tensors = torch.ones(2), torch.ones(2, 4), out, ranks, ranks, ranks, *intervals
    assert waits_in(bev_pool_v2_forward, *tensors) == 1


def test_bevdepths_pooling_for_inference_drops_points_without_a_wait():
    torch.manual_seed(0)
    voxels = torch.randint(-1, 4, (2, 1, 3, 2, 5, 3))
    tensors = voxels, torch.randn(2, 3, 2, 5), torch.randn(2, 4, 2, 5)
    tensors[1][(voxels < 0).any(5)[:, 0]] = torch.nan
    assert waits_in(pool_frustum_columns, *tensors, (3, 2, 3)) == 0
    actual = pool_frustum_columns(*[tensor.npu() for tensor in tensors], (3, 2, 3))
    torch.testing.assert_close(actual.cpu(), pool_frustum_columns(*tensors, (3, 2, 3)))


def test_openpcdets_stacked_sampling_reads_each_of_its_counts_once():
    entry = next(name for name in named_arguments() if "stack_farthest" in name)
    args = tree_map_only(torch.Tensor, torch.Tensor.npu, list(named_arguments()[entry].values()))
    assert measure(entry_called(entry), *args).waits == 2
