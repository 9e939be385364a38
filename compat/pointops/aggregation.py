"""The weighted sum over neighbours that ends Point Transformer's attention."""

from torch import Tensor

from compat._ops.points.neighbours import aggregate_neighbours

__all__ = ["Aggregation", "aggregation"]


def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """Return the sum of `(input[idx] + position) * weight` over each centre's neighbours.

    Args:
        input: The points' features, `[points, channels]`.
        position: `[centres, nsample, channels]`.
        weight: `[centres, nsample, width]`. Channel c takes the weight `c % width`.
        idx: The neighbours, `[centres, nsample]`. Index -1 reads zeros.

    Returns:
        `[centres, channels]` in float32, or in float64 for float64.
    """
    return aggregate_neighbours(input, position, weight, idx)


class Aggregation:
    """The autograd-style class whose `apply` is `aggregation`."""

    apply = staticmethod(aggregation)
