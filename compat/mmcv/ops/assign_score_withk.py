"""PAConv's mix of kernels for each neighbour."""

from torch import Tensor

from compat._ops.points import assign_scores
from compat.mmcv.ops._function import Function

__all__ = ["AssignScoreWithK", "assign_score_withk"]


def assign_score_withk(
    scores: Tensor,
    point_features: Tensor,
    center_features: Tensor,
    knn_idx: Tensor,
    aggregate: str = "sum",
) -> Tensor:
    """As in mmcv, every `aggregate` gives the same result: neighbours are not reduced."""
    if aggregate not in ("sum", "avg", "max"):
        raise ValueError(f"aggregate must be 'sum', 'avg' or 'max', not {aggregate!r}")
    return assign_scores.assign_score_withk(scores, point_features, center_features, knn_idx)


class AssignScoreWithK(Function):
    apply = staticmethod(assign_score_withk)
