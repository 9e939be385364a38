"""The contests of `compat bench camera` run, and their peers do the same work."""

import pytest
import torch

from compat._bench.cases import Options
from compat._bench.workloads import camera


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    for name, size in {"CHANNELS": 16, "ANCHORS": 60, "QUERIES": 9}.items():
        monkeypatch.setattr(camera, name, size)


def test_each_contest_runs():
    contests = list(camera.bench(Options()))
    assert len(contests) == 4
    for contest in contests:
        contest.compat()
        contest.peers["plain torch"]()


def test_the_plain_aggregation_differs_only_just_outside_an_image():
    (ours, inputs), (plain, (locations, *others)) = camera.aggregation()
    in_view = ((locations > 0) & (locations < 1)).all(3, keepdim=True)
    assert 1 <= in_view.sum(0).float().mean() <= 1.2
    torch.testing.assert_close(ours(*inputs), plain(locations.where(in_view, -1), *others))


def test_the_plain_kernel_attention_gives_the_same():
    torch.testing.assert_close(*[call(*inputs) for call, inputs in camera.kernel_attention()])
