"""PAConv's scored offsets, one of its kernels at a time."""

from torch import Tensor

from compat.backends._shared.points.pairs import take_rows, widen_both
from compat.backends.reference import backend


@backend.kernel("assign_score_withk")
def assign_score_withk(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    """Return for each neighbour the sum over kernels of `score * (neighbour - centre)`.

    Args:
        scores: `[batch, groups, size, kernels]`.
        points: Each point's features as a neighbour, `[batch, points, kernels, channels]`.
        centres: Each point's features as a centre, of the same shape.
        indices: Each group's points, as int32 or int64 `[batch, groups, size]`. All exist, and the
            first is the group's centre.

    Returns:
        `[batch, channels, groups, size]`, in `points`' dtype.
    """
    wide, scores = widen_both(points, scores)
    total = wide.new_zeros(*indices.shape, wide.shape[3])
    for score, point, centre in zip(
        scores.unbind(3), wide.unbind(2), centres.to(wide.dtype).unbind(2), strict=True
    ):
        offsets = take_rows(point, indices) - take_rows(centre, indices[..., :1])
        total = total + score[..., None] * offsets
    return total.permute(0, 3, 1, 2).contiguous().to(points.dtype)
