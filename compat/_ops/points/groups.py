"""The steps of PointNet++'s sampling and grouping layers that need no kernel of their own."""

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx
from compat._ops._checks.tensors import check_floats, check_same_device
from compat._ops._joining import join
from compat.backends._shared.points.pairs import nth_true, widen_both


def feature_distances(left: Tensor, right: Tensor, per_channel: bool) -> Tensor:
    """Return the squared distance of every pair of points, as `[batch, left, right]`.

    Both inputs are `[batch, points, channels]`. With `per_channel`, it is the plain distance
    divided by the number of channels.
    """
    check_floats("point_feat_a", left, "batch", "points", "channels")
    check_floats("point_feat_b", right, left.shape[0], "points", left.shape[2])
    left, right = widen_both(left, right)
    if is_exporting_to_onnx():  # `dynamo=True` has no translation of `cdist`.
        squares = left.square().sum(2)[:, :, None] + right.square().sum(2)[:, None]
        distances = (squares - 2 * left @ right.transpose(1, 2)).clamp(min=0).sqrt()
    else:
        distances = torch.cdist(left, right)
    return distances / left.shape[2] if per_channel else distances.square()


def with_coordinates(points: Tensor, features: Tensor) -> Tensor:
    """Put points `[batch, points, 3]` before their features `[batch, channels, points]`.

    The result is `[batch, 3 + channels, points]`, in a dtype that rounds neither.
    """
    check_floats("xyz", points, "batch", "points", 3)
    check_floats("features", features, points.shape[0], "channels", points.shape[1])
    check_same_device(xyz=points, features=features)
    return join([points.transpose(1, 2), features], 1)


def offsets_from_centres(grouped: Tensor, centres: Tensor, unit: float | None) -> Tensor:
    """Subtract centres `[batch, centres, 3]` from their groups `[batch, 3, centres, size]`.

    If there is a `unit`, the offsets are divided by it.
    """
    dtype = torch.promote_types(grouped.dtype, centres.dtype)
    grouped, centres = widen_both(grouped, centres)
    offsets = grouped - centres.transpose(1, 2)[..., None]
    return (offsets if unit is None else offsets / unit).to(dtype)


def resample_evenly(indices: Tensor) -> tuple[Tensor, Tensor]:
    """Refill each group with its distinct indices, sorted, and then random ones of them.

    The groups lie along the last axis. The float32 count of each one's distinct indices comes
    second.
    """
    ordered = indices.sort().values
    is_new = torch.ones_like(ordered, dtype=torch.bool)
    is_new[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    totals = is_new.cumsum(-1)
    counts, slots = totals[..., -1:], torch.arange(indices.shape[-1], device=indices.device)
    drawn = torch.randint_like(totals, 2**31 - 1) % counts
    ranks = torch.where(slots < counts, slots, drawn) + 1
    return ordered.gather(-1, nth_true(totals, ranks)), counts[..., 0].float()
