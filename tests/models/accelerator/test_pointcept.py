"""Pointcept's kinds of network, and its clustering, give the CPU's results on the accelerator."""

import pytest
import torch

from compat import pointgroup_ops, pointops

from ..pointcept.networks import NETWORKS, assert_alike, result_and_gradients, scene

pytestmark = pytest.mark.filterwarnings("ignore::compat.FallbackWarning")


@pytest.mark.parametrize("build", NETWORKS)
def test_results_and_gradients(device, build):
    network = build()
    expected = result_and_gradients(network)
    assert_alike(result_and_gradients(network.to(device), device), expected, NETWORKS[build])


def test_pointgroups_clusters(device):
    def clusters(place):
        xyz, features, offset = scene(place)
        samples = pointops.offset2batch(offset).int(), torch.nn.functional.pad(offset, (1, 0))
        idx, start_len = pointgroup_ops.ballquery_batch_p(xyz, *samples, 1.5, 300)
        labels = (features[:, 0] > -1).int()
        return pointgroup_ops.bfs_cluster(labels.cpu(), idx.cpu(), start_len.cpu(), 3)

    expected = clusters("cpu")
    assert len(expected[1]) > 2
    torch.testing.assert_close(clusters(device), expected)
