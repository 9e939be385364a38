"""Our calls into torch_cluster, over a stand-in that does what its CUDA kernels do."""

from itertools import pairwise
from math import inf, nan
from types import SimpleNamespace

import pytest
import torch

import compat
from compat._ops import all_ops
from compat.backends.upstream._libraries import torch_cluster
from compat.backends.upstream.points import _cluster, search
from compat.dispatch._checking.parity import Case, mismatches
from compat.dispatch._op import _find_candidates

pytestmark = pytest.mark.only_backend("upstream")
OPS = "stacked_knn", "stacked_radius", "stacked_furthest_point_sample"


def edges_by(choose, x, y, ptr_x, ptr_y):
    assert all(each.is_contiguous() and each.dtype == torch.float32 for each in (x, y))
    assert ptr_x.dtype == ptr_y.dtype == torch.int64
    pairs = [
        (query, begin + n)
        for (begin, end), queries in zip(pairwise(ptr_x), pairwise(ptr_y), strict=True)
        for query in range(*queries)
        for n in choose((x[begin:end] - y[query]).square().sum(1))
    ]
    return torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T


def knn(x, y, ptr_x, ptr_y, k, cosine, num_workers):
    assert k <= 100
    assert not cosine

    def choose(squares):
        return [n for n in squares.argsort(stable=True)[:k] if squares[n] < 1e10]

    return edges_by(choose, x, y, ptr_x, ptr_y)


def radius(x, y, ptr_x, ptr_y, r, max_num_neighbors, num_workers):
    def choose(squares):
        return (squares < r * r).nonzero()[:max_num_neighbors, 0]

    return edges_by(choose, x, y, ptr_x, ptr_y)


def fps(src, ptr, ratio, random_start):
    assert not random_start
    chosen = []
    for begin, end in pairwise(ptr.tolist()):
        count, gaps = int(((end - begin) * ratio).ceil()), torch.full([end - begin], 5e4)
        assert count > 0, "it would write outside its result"
        chosen.append(begin)
        for _ in range(count - 1):
            gaps = gaps.fmin((src[begin:end] - src[chosen[-1]]).square().sum(1))
            chosen.append(begin + int(gaps.argmax()))
    return torch.tensor(chosen)


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setitem(vars(torch_cluster), "reason", None)
    monkeypatch.setattr(
        _cluster, "cluster_ops", lambda: SimpleNamespace(knn=knn, radius=radius, fps=fps)
    )
    monkeypatch.setattr(search, "_FIRST_BY_ROW_ON", {"cpu"})
    _find_candidates.cache_clear()
    yield
    _find_candidates.cache_clear()


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("sample", ["uneven", "features"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_parity(name, sample, dtype, backend):
    assert list(mismatches(Case(all_ops()[name], sample, backend, dtype))) == []


@pytest.mark.parametrize("scale", [1, 2**20])
def test_wide_clouds_and_broken_points(scale, backend):
    points, counts = torch.randint(-9, 9, (30, 3)).float() * scale, torch.tensor([4, 26])
    points[0, 1], points[2, 0], points[9, 2] = nan, inf, -inf
    knn, _, furthest = (all_ops()[name].function for name in OPS)

    def results():
        return knn(points, points, counts, counts, 3), furthest(points, counts, counts + 2)

    with compat.use_backend("reference"):
        expected = results()
    torch.testing.assert_close(results(), expected, rtol=0, atol=0)
