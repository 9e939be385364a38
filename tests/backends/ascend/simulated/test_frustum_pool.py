"""The pooling of frustums on the NPU, past the vendor's limits and in its traps."""

from functools import partial

import pytest
import torch
from torch_npu import simulator

import compat
from compat._ops import all_ops
from compat._ops.scatter.frustum_pool import Ranks, frustum_pool, voxel_pool
from compat.dispatch import Draw
from compat.dispatch._bound_kernel import bound_kernel

each_op = pytest.mark.parametrize("op", ["frustum_pool", "frustum_unpool", "voxel_pool"])


def run(op, channels, dtype, device):
    """An op's results and gradients, from strided inputs and int64 ranks."""
    draw = Draw(dtype, device)
    depth, feat = draw.normal(9), draw.normal(channels, 4).T
    ranks = Ranks(*[draw.integers(end, 20) for end in (9, 4, 6)])
    grad = draw.normal(channels, 6).T.detach()
    if op == "frustum_unpool":
        return all_ops()[op].function(grad, depth, feat, ranks)
    if op == "voxel_pool":
        pooled, leaves = voxel_pool(feat, torch.tensor([5, -3, 5, 6], device=device), 6), [feat]
    else:
        pooled, leaves = frustum_pool(depth, feat, ranks, 6), [depth, feat]
    return pooled.mul_(2), *torch.autograd.grad(pooled, leaves, grad)


@each_op
@pytest.mark.parametrize(
    ("channels", "dtype"), [(3, torch.float16), (8, torch.bfloat16), (3001, torch.float32)]
)
def test_in_16_bits_or_past_the_cores_memory(op, channels, dtype):
    with compat.use_backend("ascend"), compat.trace() as trace:
        results = run(op, channels, dtype, "npu")
    assert [call.backend for call in trace.calls] == ["ascend"]
    slack = {"atol": 1e-3, "rtol": 1e-5} if dtype == torch.float32 else {}
    expected = run(op, channels, dtype, "cpu")
    torch.testing.assert_close(results, expected, check_device=False, **slack)


@pytest.mark.parametrize(
    ("op", "direction"),
    [
        ("frustum_pool", "forward"),
        ("frustum_pool", "backward"),
        ("frustum_unpool", "backward"),
        ("voxel_pool", "forward"),
    ],
)
def test_a_wrong_kernel_is_set_aside(first_use, op, direction):
    fault = simulator.fault("bev_pool_v3", direction)
    with fault, pytest.warns(compat.FallbackWarning), compat.trace() as trace:
        run(op, 8, torch.float32, "npu")
    assert "self-check" in trace.calls[-1].declined["ascend"]


def test_a_grid_past_the_kernels_int32_offsets_is_declined():
    feat, rank = torch.empty(1, 256, device="npu"), torch.zeros(1, device="npu").int()
    refusal = partial(bound_kernel("frustum_pool", "ascend").refusal, feat[:, 0], feat, *[rank] * 3)
    assert not refusal(2**23 - 1)
    assert "under 2^31" in refusal(2**23)
