"""torch_cluster's functions on the accelerator, against the same calls on the host."""

import pytest
import torch

import compat.torch_cluster as cluster
from compat._ops.points import furthest, search

pytestmark = pytest.mark.filterwarnings("ignore::compat.FallbackWarning")

CALLS = {
    "knn_graph": lambda x, batch: cluster.knn_graph(x, 5, batch),
    "radius": lambda x, batch: cluster.radius(x, x[::3], 0.9, batch, batch[::3], 7),
    "nearest": lambda x, batch: cluster.nearest(x, x[::3], batch, batch[::3]),
    "fps": lambda x, batch: cluster.fps(x, batch, 0.1),
    "grid_cluster": lambda x, batch: cluster.grid_cluster(x, x.new_full([x.shape[1]], 0.5)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("axes", "largest"), [(2, 60), (3, 600), (9, 60)])
def test_searches_give_the_hosts_results(name, axes, largest, device):
    batch = torch.repeat_interleave(torch.tensor([33, 0, 3, largest]))
    points = torch.randn(len(batch), axes)
    torch.manual_seed(1)
    expected = CALLS[name](points, batch)
    torch.manual_seed(1)
    actual = CALLS[name](points.to(device), batch.to(device))
    assert actual.device.type == device.type
    assert torch.equal(actual.cpu(), expected)


@pytest.mark.parametrize("p", [1, 0.5])
def test_graphs_whose_every_choice_is_forced(p, device):
    row, col = torch.tensor([[0, 1, 2, 3, 4], [1, 0, 3, 2, 5]], device=device)
    assert cluster.graclus_cluster(row[:4], col[:4], col[:4].float(), 5).tolist() == [0, 0, 2, 2, 4]
    assert cluster.random_walk(row, col, row[3:], 2, p).tolist() == [[3, 2, 3], [4, 5, 5]]
    assert cluster.neighbor_sampler(row[2:4], row, 1).tolist() == [2, 3]


def test_a_stack_without_samples(device):
    points, counts = torch.zeros(0, 3, device=device), torch.zeros(0, dtype=torch.int64)
    assert search.stacked_knn(points, points, counts, counts, 2)[0].shape == (0, 2)
    assert search.stacked_radius(points, points, counts, counts, 1, 2).shape == (0, 2)
    assert furthest.stacked_furthest_point_sample(points, counts, counts).shape == (0,)
