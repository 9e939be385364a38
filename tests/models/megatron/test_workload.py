"""`compat bench megatron` runs both specs."""

import math

from compat._bench.cases import Options
from compat._bench.workloads import megatron


def test_both_specs_start_at_the_loss_of_a_guess(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    small = {name: model._replace(width=64, tokens=32) for name, model in megatron._MODELS.items()}
    monkeypatch.setattr(megatron, "_MODELS", small)
    contests = megatron.bench(Options())
    losses = [run() for each in contests for run in (each.compat, *each.peers.values())]
    assert len(losses) == 6
    assert all(math.isclose(loss, math.log(1024), rel_tol=0.03) for loss in losses)
