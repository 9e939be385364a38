"""Synchronised batch norm, against torch's own batch norm."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from compat.mmcv.ops.sync_bn import SyncBatchNorm

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.verifies("sync_batch_norm")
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
    assert all(r.stdout.endswith("passed\n") for r in results), [r.stderr for r in results]
