from typing import Any

from torch import Tensor

from compat._ops.transformer import collectives
from compat.transformer_engine.pytorch.ops.op import BasicOperation


class _Collective(BasicOperation):
    def __init__(self, process_group: Any = None) -> None:
        super().__init__()
        self.process_group = process_group


class AllReduce(_Collective):
    def __init__(self, process_group: Any = None, reduce_in_backward: bool = True) -> None:
        """Take the group. `reduce_in_backward` changes nothing, as in Transformer Engine."""
        super().__init__(process_group)

    def forward(self, input: Tensor) -> Tensor:
        return collectives.all_reduce(input, self.process_group)


class AllGather(_Collective):
    def forward(self, input: Tensor) -> Tensor:
        return collectives.all_gather(input, self.process_group)


class ReduceScatter(_Collective):
    def forward(self, input: Tensor) -> Tensor:
        return collectives.reduce_scatter(input, self.process_group)
