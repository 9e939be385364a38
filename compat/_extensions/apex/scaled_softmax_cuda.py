"""apex's softmax of scaled scores."""

from torch import Tensor

from compat._ops.attention.softmax import scaled_softmax, softmax_gradient

__all__ = ["backward", "forward"]


def forward(input: Tensor, scale_factor: float | Tensor) -> Tensor:
    """Return the softmax over keys of `[batch, heads, queries, keys]`, times `scale_factor`."""
    return scaled_softmax(input, float(scale_factor))


def backward(output_grads: Tensor, softmax_results: Tensor, scale_factor: float | Tensor) -> Tensor:
    """Return the gradient of `forward`'s input, given that of its results."""
    return softmax_gradient(output_grads, softmax_results, float(scale_factor))
