"""The operation that scales vectors to a length of 1."""

from torch import Tensor

from compat._ops.transformer.norm import l2_norm
from compat.transformer_engine.pytorch.ops.op import BasicOperation

__all__ = ["L2Normalization"]


class L2Normalization(BasicOperation):
    """An operation without parameters that computes `x / sqrt(sum(x**2) + eps)` over the last axis.

    Args:
        eps: What is added under the square root.
        seq_length: Accepted and ignored.
        micro_batch_size: Accepted and ignored.
    """

    def __init__(
        self,
        *,
        eps: float = 1e-6,
        seq_length: int | None = None,
        micro_batch_size: int | None = None,
    ) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, input: Tensor) -> Tensor:
        """Return `input`, `[..., channels]`, scaled, in its dtype or that of `torch.autocast`."""
        return l2_norm(input, self.eps)
