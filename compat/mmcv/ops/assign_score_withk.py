"""PAConv's mixing of a bank of kernels, with its own scores for each neighbour of a point."""

from torch import Tensor

from compat._ops.points import assign_scores
from compat.mmcv.ops._function import Function, applied

__all__ = ["AssignScoreWithK", "assign_score_withk"]


@applied
def assign_score_withk(
    scores: Tensor,
    point_features: Tensor,
    center_features: Tensor,
    knn_idx: Tensor,
    aggregate: str = "sum",
) -> Tensor:
    """Return, for each neighbour in each group, its score-weighted sum over a bank of kernels.

    Each term is a score times the difference between the neighbour's `point_features` and the
    `center_features` of the group's centre. All three floating tensors get gradients.

    Args:
        scores: `[batch, groups, neighbours, kernels]`.
        point_features: `[batch, points, kernels, channels]`, each point's features under each
            kernel, for when it is a neighbour.
        center_features: The features for when a point is a centre, in the same shape.
        knn_idx: `[batch, groups, neighbours]` in int32 or int64, with indices of points. A group's
            first neighbour is its centre.
        aggregate: `"sum"`, `"avg"` or `"max"`. As in mmcv, all three give the same result.

    Returns:
        `[batch, channels, groups, neighbours]`, in the dtype of `point_features`.

    Raises:
        ValueError: If an index is outside the points. A GPU reports that as `gather_points` does.
    """
    if aggregate not in ("sum", "avg", "max"):
        raise ValueError(f"aggregate must be 'sum', 'avg' or 'max', not {aggregate!r}")
    return assign_scores.assign_score_withk(scores, point_features, center_features, knn_idx)


class AssignScoreWithK(Function):
    """The autograd function whose `apply` is `assign_score_withk`."""

    apply = staticmethod(assign_score_withk)
