"""apex's causal softmax of scaled scores."""

from torch import Tensor

from compat._extensions.apex.scaled_softmax_cuda import backward
from compat._ops.attention.softmax import causal_softmax

__all__ = ["backward", "forward"]


def forward(input: Tensor, scale_factor: float | Tensor) -> Tensor:
    """Return the softmax of `[matrices, length, length]` times `scale_factor`, over past keys."""
    return causal_softmax(input, float(scale_factor))
