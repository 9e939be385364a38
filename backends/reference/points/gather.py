from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.points.pairs import take_rows, widen_both
from compat.backends.reference import backend


@backend.kernel("group_points")
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    # Widened for the gradient, which is a sum.
    return _take(widen(features), indices).to(features.dtype)


@backend.kernel("three_interpolate")
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    wide, weight = widen_both(features, weight)
    first, second, third = (_take(wide, indices[..., n]) * weight[:, None, :, n] for n in range(3))
    return (first + second + third).to(features.dtype)


@backend.kernel("assign_score_withk")
def assign_score_withk(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    wide, scores = widen_both(points, scores)
    total = wide.new_zeros(*indices.shape, wide.shape[3])
    for score, point, centre in zip(
        scores.unbind(3), wide.unbind(2), centres.to(wide.dtype).unbind(2), strict=True
    ):
        offsets = take_rows(point, indices) - take_rows(centre, indices[..., :1])
        total = total + score[..., None] * offsets
    return total.permute(0, 3, 1, 2).contiguous().to(points.dtype)


def _take(features: Tensor, indices: Tensor) -> Tensor:
    flat = indices.flatten(1).long()[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, flat).view(*features.shape[:2], *indices.shape[1:])
