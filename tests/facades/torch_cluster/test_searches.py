"""torch_cluster's searches and its grid, against brute force and hand-worked cases."""

import math

import pytest
import torch

import compat.torch_cluster as cluster
from compat._ops.points import search_graphs

X_BATCH = torch.repeat_interleave(torch.tensor([17, 0, 3, 11]))
Y_BATCH = torch.repeat_interleave(torch.tensor([4, 2, 3, 0, 1]))
every_shape = pytest.mark.parametrize("shape", [(), (3,), (2, 3)], ids=str)


def lattice(points, shape):
    return torch.randint(-2, 3, (points, *shape)).float()


def ranked(x, y, x_batch, y_batch):
    """For each query, the squared distance and row of each point in its sample, by rows."""
    table = (y.view(len(y), 1, -1) - x.view(1, len(x), -1)).double().square().sum(2).tolist()
    return [
        [(square, n) for n, square in enumerate(row) if x_batch[n] == sample]
        for row, sample in zip(table, y_batch, strict=True)
    ]


def pairs(neighbours):
    return [[query, n] for query, own in enumerate(neighbours) for _, n in own]


@every_shape
def test_knn_and_its_graph(shape, backend):
    x, y = lattice(31, shape), lattice(10, shape)
    edges = cluster.knn(x, y, 5, X_BATCH, Y_BATCH)
    assert edges.dtype == torch.int64
    assert edges.T.tolist() == pairs(sorted(own)[:5] for own in ranked(x, y, X_BATCH, Y_BATCH))
    among = pairs(sorted(own)[:4] for own in ranked(x, x, X_BATCH, X_BATCH))
    assert cluster.knn_graph(x, 4, X_BATCH, True, "target_to_source").T.tolist() == among
    assert cluster.knn_graph(x, 3, X_BATCH).T.tolist() == [[b, a] for a, b in among if a != b]


def test_cosine_neighbours_go_by_angle_and_a_zero_vector_has_none(backend):
    x, y = torch.randn(31, 3) * torch.rand(31, 1) * 9, torch.randn(10, 3)
    nearest = torch.cosine_similarity(y[:9, None].double(), x[1:].double(), 2).topk(4).indices + 1
    x[0], y[9] = 0, 0
    edges = cluster.knn(x, y, 4, cosine=True)
    assert edges.tolist() == [
        torch.arange(9).repeat_interleave(4).tolist(),
        nearest.flatten().tolist(),
    ]


@every_shape
@pytest.mark.parametrize("most", [3, 10**12])
def test_radius_and_its_graph_keep_the_first(shape, most, backend, monkeypatch):
    monkeypatch.setattr(search_graphs, "_FIRST_ROOM", 1)
    monkeypatch.setattr(search_graphs, "_LEAST_FIRST_COUNT", 1)
    x, y, r = lattice(31, shape), lattice(10, shape), 2 + len(shape)

    def inside(queries, batch, most):
        every = ranked(x, queries, X_BATCH, batch)
        return pairs([each for each in own if each[0] < r * r][:most] for own in every)

    assert cluster.radius(x, y, r, X_BATCH, Y_BATCH, most).T.tolist() == inside(y, Y_BATCH, most)
    graph = cluster.radius_graph(x, r, X_BATCH, max_num_neighbors=most)
    assert graph.T.tolist() == [[b, a] for a, b in inside(x, X_BATCH, most + 1) if a != b]


@every_shape
def test_nearest(shape, backend):
    x, y, batch = lattice(10, shape), lattice(31, shape), torch.tensor([0] * 6 + [3] * 4)
    expected = [min(own)[1] for own in ranked(y, x, X_BATCH, batch)]
    assert cluster.nearest(x, y, batch, X_BATCH).tolist() == expected


def test_fps_takes_a_share_of_each_sample(backend):
    x = torch.tensor([0.0, 1, 9, 4, 7, 0, 1000, 3000, 2000])
    batch = torch.tensor([0] * 5 + [2] * 4)
    assert cluster.fps(x, batch, random_start=False).tolist() == [0, 2, 3, 5, 7]
    assert cluster.fps(x, batch, torch.tensor([0.1, 1, 1]), False).tolist() == [0, 5, 7, 6, 8]
    assert cluster.fps(x, ratio=0.6, random_start=False, ptr=[1, 4, 6]).tolist() == [1, 2, 4, 5]
    assert len(cluster.fps(torch.rand(30, 2).double(), ratio=0.1)) == 3


def test_fps_starts_anywhere_and_follows_torchs_seed(backend):
    x, batch = torch.tensor([0.0, 1, 5, 0, 7]), torch.tensor([0, 0, 0, 1, 1])
    seen = [cluster.fps(x, batch).tolist() for _ in range(30)]
    assert {tuple(rows[:2]) for rows in seen} == {(0, 2), (1, 2), (2, 0)}
    assert {rows[2] for rows in seen} == {3, 4}
    torch.manual_seed(0)
    assert [cluster.fps(x, batch).tolist() for _ in range(3)] == seen[:3]


def test_empty_and_whole_inputs(backend):
    none, some = torch.zeros(0, 2), torch.tensor([[0, 0], [3, 4]])
    for edges in (
        cluster.knn(none, some, 1),
        cluster.radius(some, none, 1),
        cluster.knn_graph(some, 0),
    ):
        assert (edges.shape, edges.dtype) == ((2, 0), torch.int64)
    assert cluster.fps(none).tolist() == cluster.nearest(none, some).tolist() == []
    assert cluster.grid_cluster(none, torch.ones(2)).tolist() == []
    assert cluster.radius_graph(some, 5).tolist() == [[], []]
    assert cluster.knn_graph(some, 10**6).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int32])
def test_grid_cells_count_the_first_axis_fastest(dtype):
    pos = torch.tensor([[-3, 0], [8, 9], [-1, 8], [-1, 2], [5, 3]], dtype=dtype)
    size, start, end = torch.tensor([[5, 4], [-10, -4], [14, 9]], dtype=dtype)
    assert cluster.grid_cluster(pos, size).tolist() == [0, 8, 6, 0, 1]
    assert cluster.grid_cluster(pos, size, start, end).tolist() == [6, 18, 16, 6, 8]
    assert cluster.grid_cluster(pos[:, 0], size[:1]).tolist() == [0, 2, 0, 0, 1]


def test_whole_coordinates_are_divided_exactly():
    pos = torch.tensor([0, 2**40, 2**40 + 1])
    assert cluster.grid_cluster(pos, torch.tensor([1])).tolist() == pos.tolist()


POINTS, NODES = torch.arange(6.0).view(3, 2), torch.tensor([0, 1, 2])
BAD_CALLS = {
    "batch must be sorted": lambda: cluster.knn_graph(POINTS, 1, NODES.flip(0)),
    "batch holds -1": lambda: cluster.fps(POINTS, NODES - 1),
    "batch_x holds 2, outside 2 samples": lambda: cluster.knn(
        POINTS, POINTS, 1, NODES, NODES, batch_size=2
    ),
    r"batch_y must have shape \[2\]": lambda: cluster.knn(POINTS, POINTS[:2], 1, NODES, NODES),
    "give both batch_x and batch_y": lambda: cluster.radius(POINTS, POINTS, 1, NODES),
    r"y must have shape \[points, 2\]": lambda: cluster.knn(POINTS, POINTS.T, 1),
    "k must be at least 0": lambda: cluster.knn_graph(POINTS, -1),
    "r must be 0 or more": lambda: cluster.radius_graph(POINTS, math.nan),
    "flow must be one of": lambda: cluster.knn_graph(POINTS, 1, flow="both"),
    "sample 1 is in batch_x, but not": lambda: cluster.nearest(POINTS, POINTS, NODES, NODES * 2),
    "no finite distance": lambda: cluster.nearest(POINTS / 0, POINTS),
    "y has none": lambda: cluster.nearest(POINTS, POINTS[:0]),
    "ratio must be finite": lambda: cluster.fps(POINTS, ratio=-0.5),
    "ratio must have 1 value, or 3": lambda: cluster.fps(POINTS, NODES, torch.ones(2)),
    "ratio is 3,000,000,000, and the limit": lambda: cluster.fps(POINTS, ratio=1e9),
    "ptr must rise": lambda: cluster.fps(POINTS, ptr=[0, 4]),
    "size must be positive": lambda: cluster.grid_cluster(POINTS.long(), NODES[:2]),
    "size must have 2 values": lambda: cluster.grid_cluster(POINTS, NODES),
    "must be finite": lambda: cluster.grid_cluster(POINTS.log(), torch.ones(2)),
    "more cells than int64": lambda: cluster.grid_cluster(POINTS, torch.full([2], 1e-12)),
    "col holds 2, outside 2 nodes": lambda: cluster.graclus_cluster(NODES * 0, NODES, None, 2),
    r"weight must have shape \[3\]": lambda: cluster.graclus_cluster(NODES, NODES, POINTS),
    "start holds -1": lambda: cluster.random_walk(NODES, NODES, NODES - 1, 1),
    "q must be positive": lambda: cluster.random_walk(NODES, NODES, NODES, 1, q=0),
    "row must be sorted": lambda: cluster.random_walk(
        NODES.flip(0), NODES, NODES, 1, coalesced=False
    ),
    "rowptr must rise": lambda: cluster.neighbor_sampler(NODES[:1], NODES.flip(0), 1),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message]()


SCRIPTED_CALLS = [
    (cluster.fps, POINTS),
    (cluster.fps, POINTS, None, torch.tensor(1.0), False, None, [0, 1, 3]),
    (cluster.fps, POINTS, None, 0.4, True, None, torch.tensor([0, 3])),
    (cluster.graclus_cluster, NODES, NODES.roll(1)),
    (cluster.grid_cluster, POINTS, torch.ones(2)),
    (cluster.knn, POINTS, POINTS, 2),
    (cluster.knn_graph, POINTS, 1),
    (cluster.nearest, POINTS, POINTS),
    (cluster.neighbor_sampler, NODES[:2], NODES * 3, 2.0),
    (cluster.radius, POINTS, POINTS, 3.0),
    (cluster.radius_graph, POINTS, 3.0),
    (cluster.random_walk, NODES, NODES.roll(1), NODES, 2),
    (cluster.random_walk, NODES, NODES.roll(1), NODES, 2, 1.0, 2.0, True, None, True),
]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("call", SCRIPTED_CALLS, ids=lambda call: call[0].__name__)
@pytest.mark.torchscript
def test_a_scripted_function_gives_the_same(call):
    function, *arguments = call
    scripted, results = torch.jit.script(function), []
    for each in function, scripted:
        torch.manual_seed(0)
        results.append(each(*arguments))
    torch.testing.assert_close(*results)
