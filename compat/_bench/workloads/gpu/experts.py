"""A linear layer of 64 experts, at the sizes of OLMoE."""

from collections.abc import Iterator
from typing import Any

import torch

from compat._bench.cases import Options, Plan
from compat._bench.workloads.experts import EXPERTS, uneven_splits
from compat._bench.workloads.gpu._inputs import learning, size
from compat._bench.workloads.gpu._jobs import Job, Way, plans

_ROWS, _HIDDEN = 32768, 2048


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for `GroupedLinear`."""

    def grouped(engine: Any) -> Any:
        return engine.GroupedLinear(EXPERTS, size(_HIDDEN), size(_HIDDEN), bias=False)

    def loop(experts: Any) -> Any:
        return experts.LoopOfLinears(EXPERTS, size(_HIDDEN), size(_HIDDEN))

    job = Job(
        f"GroupedLinear {_HIDDEN:,} to {_HIDDEN:,}, {EXPERTS} experts, {_ROWS:,} rows",
        lambda: [learning(_ROWS, _HIDDEN, dtype=torch.bfloat16), uneven_splits(size(_ROWS))],
        Way("compat.transformer_engine.pytorch", grouped),
        {
            "Transformer Engine": Way("transformer_engine.pytorch", grouped),
            "a loop of nn.Linear": Way("compat._bench.workloads.experts", loop),
        },
        trains=True,
    )
    return plans([job])
