"""The contestants of `compat bench scatter` do the same job."""

import torch

from compat._bench.cases import Contest, Options
from compat._bench.workloads import scatter


def test_each_peer_gives_compats_result(monkeypatch):
    monkeypatch.setattr(scatter, "POINTS", 64)
    contests = [item for item in scatter.bench(Options()) if isinstance(item, Contest)]
    assert len(contests) == 10
    for contest in contests:
        assert "scatter_reduce" in contest.peers
        for peer in contest.peers.values():
            torch.testing.assert_close(peer(), contest.compat())
