"""The search for the three nearest source points to each target point."""

from torch import Tensor

from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function, applied

__all__ = ["ThreeNN", "three_nn"]


@applied
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distances from each target point to its three nearest sources, and their indices.

    Of equally near sources, the lower index comes first. If there are fewer than three, the rest
    are index 0 at an infinite distance. Both clouds get gradients through the distances.

    Args:
        target: `[batch, targets, 3]`.
        source: `[batch, sources, 3]`.

    Returns:
        The Euclidean distances, which are not squared, and the int32 indices. Both are
        `[batch, targets, 3]`, nearest first.
    """
    return point_search.three_nn(target, source)


class ThreeNN(Function):
    """The autograd function whose `apply` is `three_nn`."""

    apply = staticmethod(three_nn)
