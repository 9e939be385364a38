"""The contestants of `compat bench experts` do the same job."""

import torch

from compat._bench.cases import Options
from compat._bench.workloads import experts


def test_the_loop_gives_compats_result(monkeypatch):
    monkeypatch.setattr(experts, "_SIZES", [(100, 5, 3)])
    for contest in experts.bench(Options()):
        (peer,) = contest.peers.values()
        torch.testing.assert_close(peer(), contest.compat())
