"""Pointcept's kinds of network give the reference's results on the C++ kernels."""

import pytest
import torch

import compat

from .networks import NETWORKS, assert_alike, result_and_gradients, scene

pytestmark = pytest.mark.only_backend("cpu")


@pytest.mark.parametrize("build", NETWORKS)
def test_results_and_gradients_are_the_references(backend, build):
    network = build()
    with compat.use_backend("reference"):
        expected = result_and_gradients(network)
    assert_alike(result_and_gradients(network), expected, NETWORKS[build])


@pytest.mark.parametrize("build", NETWORKS)
def test_a_step_under_autocast_lowers_the_loss(backend, build):
    network, losses = build(), []
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    for _ in range(2):
        with torch.autocast("cpu", torch.float16):
            losses.append(network(*scene()).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[1] < losses[0]
