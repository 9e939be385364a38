"""The operations that exchange a tensor among processes."""

from typing import Any

from torch import Tensor

from compat._ops.transformer import collectives
from compat.transformer_engine.pytorch.ops.op import BasicOperation


class _Collective(BasicOperation):
    """The base of the operations that exchange a tensor within a process group."""

    def __init__(self, process_group: Any = None) -> None:
        super().__init__()
        self.process_group = process_group


class AllReduce(_Collective):
    """An operation that sums a tensor over the ranks of a process group.

    Args:
        process_group: The ranks that take part. `None` means the default group. With one rank, or
            without `torch.distributed`, the input passes through.
        reduce_in_backward: Accepted and ignored.
    """

    def __init__(self, process_group: Any = None, reduce_in_backward: bool = True) -> None:
        super().__init__(process_group)

    def forward(self, input: Tensor) -> Tensor:
        """Return the sum of every rank's `input`, in its shape. The gradient passes unchanged."""
        return collectives.all_reduce(input, self.process_group)


class AllGather(_Collective):
    """An operation that concatenates a tensor from every rank along axis 0.

    Args:
        process_group: The ranks that take part. `None` means the default group. With one rank, or
            without `torch.distributed`, the input passes through.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Return `[ranks * rows, ...]` from each rank's `[rows, ...]`, in the ranks' order.

        Backward sums the ranks' gradients, and gives each its own rows.
        """
        return collectives.all_gather(input, self.process_group)


class ReduceScatter(_Collective):
    """An operation that sums a tensor over ranks, and gives each a share of axis 0.

    Args:
        process_group: The ranks that take part. `None` means the default group. With one rank, or
            without `torch.distributed`, the input passes through.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Return this rank's `[rows / ranks, ...]` of the sum of every rank's `[rows, ...]`.

        `rows` must divide by the number of ranks. Backward gathers the ranks' gradients.
        """
        return collectives.reduce_scatter(input, self.process_group)
