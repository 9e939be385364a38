"""The contestants of `compat bench deploy` all do the same work."""

import torch

from compat._bench.cases import Contest, Options
from compat._bench.lidar.voxels import load_scan
from compat._bench.workloads import attention, deploy


def test_the_exports_agree_with_their_peers(monkeypatch, tmp_path):
    monkeypatch.setattr(attention, "LEVELS", [(7, 9), (3, 4)])
    (torch.rand(300, 4) + torch.tensor([5, 0, -1, 0])).numpy().tofile(tmp_path / "scan.bin")
    items = deploy.bench(Options(load_scan(tmp_path / "scan.bin", 4)))
    contests = [item for item in items if isinstance(item, Contest)]
    assert len(contests) == 3
    for contest in contests:
        *_, peer = contest.peers.values()
        torch.testing.assert_close(contest.compat(), peer(), rtol=1e-3, atol=1e-3)
