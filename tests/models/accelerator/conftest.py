"""These tests run on `compat.device()` where that is an accelerator, real or simulated."""

import copy

import pytest
import torch

import compat


def pytest_ignore_collect(config):
    return compat.device().type == "cpu" or None


@pytest.fixture
def device():
    return compat.device()


@pytest.fixture
def like_the_cpu(device, monkeypatch):
    """Runs `run(model, device)` on both, compares results and gradients, and gives the trace."""
    if device.type == "npu":  # With a short fraction, some ReLU would fall on its other side.
        monkeypatch.setattr("torch.npu.conv.allow_hf32", False)

    def check(model, run):
        results = []
        for place in ("cpu", device):
            placed = copy.deepcopy(model).to(place)
            with compat.trace() as trace:
                output = run(placed, place)
                weights = torch.arange(output.numel()).sin().view(output.shape)
                grads = torch.autograd.grad(output, [*placed.parameters()], weights.to(place))
            results.append([tensor.detach().cpu() for tensor in (output, *grads)])
        for expected, actual in zip(*results, strict=True):
            floor = 1e-4 * expected.abs().max().item() + 1e-6
            torch.testing.assert_close(actual, expected, rtol=0, atol=floor)
        return {(call.op, call.backend) for call in trace.calls}

    return check
