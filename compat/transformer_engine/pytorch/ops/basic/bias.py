"""The operation that adds a learned bias."""

from typing import Any

import torch
from torch import Tensor, nn

from compat._ops.transformer.collectives import group_size, share_of
from compat._ops.transformer.linear import add_bias
from compat.transformer_engine.pytorch._parameters import Device, initialize, new_parameter
from compat.transformer_engine.pytorch.ops.op import BasicOperation

__all__ = ["Bias"]


class Bias(BasicOperation):
    """An operation that adds a learned vector, `bias`, to the last axis. It starts at 0.

    Args:
        size: The size of the last axis, over all ranks together.
        device: The parameters' device. `None` and `"cuda"` mean `compat.device()`. On `"meta"`,
            they are made and filled on `compat.device()` at the first call with a real input.
        dtype: The parameters' dtype, by default torch's.
        tensor_parallel: Whether each rank holds an equal share of the vector.
        tensor_parallel_group: Those ranks. `None` means the default group.
    """

    def __init__(
        self,
        size: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        tensor_parallel: bool = False,
        tensor_parallel_group: Any = None,
    ) -> None:
        super().__init__()
        self.tensor_parallel_size = group_size(tensor_parallel_group) if tensor_parallel else 1
        self.tensor_parallel = self.tensor_parallel_size > 1
        self.tensor_parallel_group = tensor_parallel_group if self.tensor_parallel else None
        self.local_size = share_of("size", size, self.tensor_parallel_size)
        self.bias = new_parameter(device, dtype, size=self.local_size)
        if not self.bias.is_meta:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Make the bias 0, moving it off the meta device first."""
        initialize(self, "bias", nn.init.zeros_)

    def forward(self, input: Tensor) -> Tensor:
        """Add the bias to the last axis.

        Args:
            input: A floating tensor, `[..., size]` or this rank's share, which gets a gradient.

        Returns:
            A tensor of the same shape, in the dtype to which torch promotes the two, or in that of
                `torch.autocast`.
        """
        self._materialize(self.bias, input)
        return add_bias(input, self.bias)
