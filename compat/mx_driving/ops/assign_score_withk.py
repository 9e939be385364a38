"""PAConv's weighted sums over a bank of kernels, under mx_driving's names."""

from torch import Tensor

from compat._ops.points import assign_scores
from compat._shared.function import Function

__all__ = ["AssignScoreWithkFunction", "assign_score_withk"]


def assign_score_withk(
    scores: Tensor, point_features: Tensor, center_features: Tensor, knn_idx: Tensor, aggregate: str
) -> Tensor:
    """Return each neighbour's score-weighted sum of its features less its group's centre's.

    Args:
        scores: `[batch, groups, neighbours, kernels]`.
        point_features: `[batch, points, kernels, channels]`, for a point as a neighbour.
        center_features: The same, for a point as a centre.
        knn_idx: Points, as `[batch, groups, neighbours]`. A group's first is its centre.
        aggregate: Accepted and ignored, as in mx_driving.

    Returns:
        `[batch, channels, groups, neighbours]`, with gradients for the three floating inputs.
    """
    return assign_scores.assign_score_withk(scores, point_features, center_features, knn_idx)


class AssignScoreWithkFunction(Function):
    """The class form of `assign_score_withk`, which is called through `apply`."""

    apply = staticmethod(assign_score_withk)
