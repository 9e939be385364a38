"""The softmax over the edges that reach each node, under mx_driving's names."""

from torch import Tensor

from compat._ops.scatter.composite import group_softmax
from compat._shared.function import Function

__all__ = ["GraphSoftmax", "graph_softmax"]


def graph_softmax(src: Tensor, index: Tensor) -> Tensor:
    """Return the softmax of `src`, `[edges, channels]`, among rows of equal `index`, `[edges]`."""
    return group_softmax(src, index.long(), 0, None)


class GraphSoftmax(Function):
    """The class form of `graph_softmax`, which is called through `apply`."""

    apply = staticmethod(graph_softmax)
