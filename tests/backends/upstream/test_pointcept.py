"""Our calls into Pointcept's two extensions, over stand-ins with their bindings' parameters."""

from dataclasses import replace

import pytest
import torch

from compat._ops import all_ops
from compat.backends.upstream import _mmcv_launch
from compat.backends.upstream._libraries import pointgroup_ops, pointops
from compat.dispatch import BackendError, backends, use_backend
from compat.dispatch._checking.parity import Case, mismatches

from ...ops.points import pointcept_loops as loops

pytestmark = pytest.mark.only_backend("upstream")
DECLINED = {
    "ball_lists": {"crowded", "empty"},
    "breadth_first_clusters": {"empty"},
    "shell_query": {"empty"},
}


def read_as(dtype, *tensors):
    assert all(tensor.dtype == dtype and tensor.is_contiguous() for tensor in tensors)


def candidates(xyz, centres, offset, new_offset):
    read_as(torch.float32, xyz, centres)
    read_as(torch.int32, offset, new_offset)
    sizes = [ends.diff(prepend=ends[:1] * 0).tolist() for ends in (offset, new_offset)]
    return loops.squares_in_own_sample(xyz, centres, *sizes)


def write_rows(lists, m, nsample, idx, dist2):
    read_as(torch.int32, idx)
    read_as(torch.float32, dist2)
    assert idx.shape == dist2.shape == (m, nsample)
    idx.copy_(torch.tensor([loops.padded(each, nsample) for each in lists])[..., 0])


class Extensions:
    @staticmethod
    def ball_query_cuda(m, nsample, low, high, xyz, new_xyz, offset, new_offset, idx, dist2):
        found = [loops.in_shell(e, low, high) for e in candidates(xyz, new_xyz, offset, new_offset)]
        write_rows([loops.spread_evenly(each, nsample) for each in found], m, nsample, idx, dist2)

    @staticmethod
    def random_ball_query_cuda(
        m, nsample, low, high, order, xyz, new_xyz, offset, new_offset, idx, dist2
    ):
        read_as(torch.int32, order)
        shuffled = candidates(xyz[order], new_xyz, offset, new_offset)
        found = [loops.in_shell([(order[n], d) for n, d in each], low, high) for each in shuffled]
        write_rows(found, m, nsample, idx, dist2)

    @staticmethod
    def ballquery_batch_p(xyz, batch_idxs, batch_offsets, idx, start_len, n, mean_active, radius):
        """The last thread finishes first, and what finds no room is left out."""
        read_as(torch.float32, xyz)
        read_as(torch.int32, batch_idxs, batch_offsets, idx, start_len)
        assert len(idx) == n * mean_active
        entries = []
        for point in reversed(range(n)):
            start, end = batch_offsets[batch_idxs[point] :][:2]
            near = (xyz[start:end] - xyz[point]).square().sum(1) < radius**2
            found = (near.nonzero()[:1000, 0] + start).tolist()
            start_len[point] = torch.tensor([len(entries), len(found)])
            entries += found
        idx[: len(entries)] = torch.tensor(entries[: len(idx)])
        return len(entries)

    @staticmethod
    def bfs_cluster(label, idx, start_len, cluster_idxs, cluster_offsets, n, threshold):
        read_as(torch.int32, label, idx, start_len, cluster_idxs, cluster_offsets)
        grow = backends()["reference"].kernels["breadth_first_clusters"].run
        results = grow(label[:n], idx, start_len, threshold)
        for output, result in zip((cluster_idxs, cluster_offsets), results, strict=True):
            output.resize_(result.shape).copy_(result)


@pytest.fixture(autouse=True)
def _on_a_cpu(backend, add_backend, monkeypatch):
    for library in (pointops, pointgroup_ops):
        monkeypatch.setitem(vars(library), "reason", None)
        monkeypatch.setattr(library, "_modules", {"": Extensions, "_C": Extensions})
    monkeypatch.setattr(_mmcv_launch, "GPU_TYPES", {"cpu"})
    on_a_cpu = add_backend("on_a_cpu")
    for name in DECLINED:
        on_a_cpu.kernels[name] = replace(backends()["upstream"].kernels[name], needs=None)


@pytest.mark.parametrize("name", DECLINED)
def test_each_sample_gives_the_references_result(name):
    op, declined = all_ops()[name], set()
    for sample in op.samples:
        try:
            assert list(mismatches(Case(op, sample, "on_a_cpu", torch.float32))) == [], sample
        except BackendError:
            declined.add(sample)
    assert declined == DECLINED[name]


def test_lists_that_found_no_room_are_searched_again():
    with use_backend("on_a_cpu"):
        lists, _ = all_ops()["ball_lists"].function(
            torch.zeros(303, 3), torch.tensor([303]), 1, 1000
        )
    assert lists.tolist() == list(range(303)) * 303


def test_a_sample_that_could_overflow_the_kernels_table_is_declined():
    xyz, counts = torch.zeros(2049, 3), torch.tensor([2049])
    with use_backend("on_a_cpu"), pytest.raises(BackendError, match="up to 2,048 points"):
        all_ops()["shell_query"].function(xyz, xyz, counts, counts, 4, 0, 1, True)
