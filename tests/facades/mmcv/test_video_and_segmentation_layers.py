import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from compat.mmcv.ops.active_rotated_filter import active_rotated_filter
from compat.mmcv.ops.correlation import Correlation
from compat.mmcv.ops.psa_mask import PSAMask
from compat.mmcv.ops.sync_bn import SyncBatchNorm
from compat.mmcv.ops.tin_shift import TINShift, tin_shift

pytestmark = pytest.mark.usefixtures("backend")


def grid(*sizes):
    return itertools.product(*map(range, sizes))


def test_psa_mask_matches_a_loop():
    x, expected = torch.randn(2, 12, 3, 4), torch.zeros(2, 3, 4, 3, 4)
    for y, z, i, j in grid(3, 4, 4, 3):
        if 0 <= y + i - 1 < 3 and 0 <= z + j - 1 < 4:
            expected[:, y + i - 1, z + j - 1, y, z] = x[:, 3 * i + j, y, z]
    assert_close(PSAMask("collect", (4, 3))(x), expected.flatten(1, 2))
    assert_close(PSAMask("distribute", (4, 3))(x), expected.permute(0, 3, 4, 1, 2).flatten(1, 2))


def test_tin_shift_delays_and_its_gradient_shifts_back():
    x = torch.tensor([1.0, 2, 3]).view(1, 3, 1, 1).repeat(1, 1, 3, 1).requires_grad_()
    y = TINShift()(x, torch.tensor([[1, -2, -(2**31)]], dtype=torch.int32))
    assert y[0, :, :, 0].T.tolist() == [[0, 1, 2], [3, 0, 0], [0, 0, 0]]
    y.backward(x.detach())
    assert x.grad[0, :, :, 0].T.tolist() == [[2, 3, 0], [0, 0, 1], [0, 0, 0]]


def test_active_rotated_filter_turns_filters():
    x, places = torch.randn(2, 3, 1, 3, 3), torch.arange(1, 10).view(1, 3, 3)
    indices = torch.stack([places.rot90(-k, (1, 2)) for k in range(4)], 3)
    expected = torch.stack([x[:, :, 0].rot90(k, (2, 3)) for k in range(4)], 1)
    assert_close(active_rotated_filter(x, indices), expected.flatten(0, 1))


def test_correlation_matches_unfolded_windows():
    first, second = torch.randn(2, 2, 3, 6, 7).double()
    actual = Correlation((2, 3), 1, (2, 1), (1, 2), 2, (1, 2))(first, second)
    assert actual.shape == (2, 3, 3, 3, 7)
    for i, j in grid(3, 3):
        moved = functional.pad(second, (2, 2, 1, 1))[..., i : i + 6, 2 * j : 2 * j + 7]
        windows = functional.unfold(first * moved, (2, 3), 2, (1, 2), (2, 1))
        assert_close(actual[:, i, j].flatten(1), windows.sum(1))


@pytest.mark.parametrize("mode", ["default", "N"])
@pytest.mark.parametrize(
    "settings", [{}, {"momentum": None, "affine": False}, {"track_running_stats": False}]
)
def test_sync_batch_norm_on_one_process_is_batch_norm(settings, mode):
    ours, theirs = (
        SyncBatchNorm(3, stats_mode=mode, **settings),
        torch.nn.BatchNorm1d(3, **settings),
    )
    theirs.load_state_dict(ours.state_dict())
    for training, shape in [(True, (4, 3, 2)), (True, (5, 3)), (False, (2, 3, 4))]:
        x, grad = torch.randn(shape, requires_grad=True), torch.randn(shape)
        results = []
        for layer in (ours, theirs):
            y = layer.train(training)(x)
            grads = torch.autograd.grad(y, [x, *layer.parameters()], grad)
            results.append((y, grads, dict(layer.state_dict())))
        assert_close(*results)


def test_an_empty_batch_leaves_the_running_statistics():
    layer, x = SyncBatchNorm(2, stats_mode="N"), torch.zeros(0, 2, 3, requires_grad=True)
    layer(x).sum().backward()
    assert layer.running_var.tolist() == [1, 1]
    assert layer.weight.grad.tolist() == [0, 0]


@pytest.mark.only_backend("reference")
def test_sync_batch_norm_on_two_processes(tmp_path):
    def run(rank):
        script = Path(__file__).with_name("two_rank_norm.py")
        command = [sys.executable, script, rank, tmp_path / "store"]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.run(command, capture_output=True, text=True, timeout=300, env=loopback)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, "01"))
    assert [result.stdout for result in results] == ["passed\n"] * 2, [r.stderr for r in results]


X = torch.zeros(1, 2, 3, 3)
BAD = {
    "psa_type": lambda: PSAMask("spread"),
    "input must": lambda: PSAMask("collect", 3)(X),
    "shift": lambda: tin_shift(X, torch.tensor([[0, 0]])),
    "indices": lambda: active_rotated_filter(X[None], X[0, ..., None].int()),
    "input2": lambda: Correlation()(X, X[:, :1]),
    "input1": lambda: Correlation(4)(X, X),
    "stats_mode": lambda: SyncBatchNorm(2, stats_mode="X"),
    "input": lambda: SyncBatchNorm(3)(X),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_named(name):
    with pytest.raises(ValueError, match=name):
        BAD[name]()
