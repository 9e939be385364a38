"""Our calls into torch_scatter, over a stand-in with the faults of its CUDA source."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch

import compat
from compat import torch_scatter as ours
from compat._ops._parity_cases import all_cases
from compat.backends.upstream._libraries import torch_scatter
from compat.dispatch._checking.parity import mismatches
from compat.dispatch._op import _find_candidates

pytestmark = pytest.mark.only_backend("upstream")
CASES = [
    case
    for case in all_cases(torch.device("cpu"), forced=True)
    if case.backend == "upstream"
    and case.op.name in ("scatter_reduce", "segment_reduce")
    and case.dtype in (torch.float32, torch.bfloat16)
    and case.sample != "empty"
]


def scatter_sum(src, index, dim, out, dim_size):
    return src.new_zeros(dim_size, src.shape[1]).index_add(dim, index, src)


def scatter_max(src, index, dim, out):
    """Any of the equals may win, so there are no winners here."""
    return out.scatter_reduce_(dim, index[:, None].expand_as(src), src, "amax"), None


def segment_csr(src, indptr, out, reduce):
    assert not src.requires_grad, "its gradient leaves some rows unwritten"
    sums = torch.stack([src[start:end].sum(0) for start, end in pairwise(indptr)])
    return sums / indptr.diff().clamp(min=1)[:, None] if reduce == "mean" else sums


def segment_max_csr(src, indptr):
    """Where no row beats the lowest number, the winner is whatever was in a register."""
    lowest = src.new_full((1, src.shape[1]), torch.finfo(src.dtype).min)
    results = []
    for start, end in pairwise(indptr):
        values, places = torch.cat([lowest, src[start:end]]).max(0)
        winners = torch.where(places > 0, start + places - 1, 2**40)
        results.append((values, winners) if end > start else (values * 0, places + len(src)))
    return tuple(map(torch.stack, zip(*results, strict=True)))


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    calls = scatter_sum, scatter_max, segment_csr, segment_max_csr
    package = SimpleNamespace(**{call.__name__: call for call in calls})
    monkeypatch.setitem(vars(torch_scatter), "reason", None)
    monkeypatch.setattr(torch_scatter, "_modules", {"": package})
    _find_candidates.cache_clear()
    yield
    _find_candidates.cache_clear()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_parity(case, backend):
    assert list(mismatches(case)) == []


def test_the_lowest_number_wins_a_segment_and_minus_infinity_does_not(backend):
    lowest = torch.finfo(torch.float32).min
    with compat.trace() as trace:
        src = torch.tensor([-torch.inf, lowest, torch.nan, -torch.inf])
        values, winners = ours.segment_max_csr(src, torch.tensor([0, 2, 4]))
    assert (values.tolist(), winners.tolist()) == ([lowest, 0], [1, 4])
    assert [call.backend for call in trace.calls] == ["upstream"]
