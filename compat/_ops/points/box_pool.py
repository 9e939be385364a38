"""Pools the points inside 3D boxes, which are those of `compat._ops.points.in_boxes`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from compat._ops._checks.limits import MAX_BINS, MAX_GROUP, check_pairs, check_values
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floats, check_same_device
from compat._ops.points._clouds import draw_scene
from compat._ops.sparse import per_axis
from compat.dispatch import Draw, Form, Op, Samples


def _aware_sample(
    points: int, limit: int, mode: str, draw: Draw, wild: bool = True
) -> tuple[Any, ...]:
    cloud, boxes = draw_scene(1, points, 5, draw, wild)
    return boxes[0], cloud[0], draw.normal(3, points).t(), (2, 3, 2), limit, mode


_AWARE_SAMPLES: Samples = {
    "finite": partial(_aware_sample, 60, 128, "max", wild=False),
    "max": partial(_aware_sample, 120, 128, "max"),
    "capped_mean": partial(_aware_sample, 120, 3, "mean"),
    "empty": partial(_aware_sample, 0, 128, "max"),
}
_aware = Op[Tensor](
    "roiaware_pool3d",
    Form(
        "rois[rois Columns] points[points Axes] features[points Channels] -> [rois X Y Z Channels]",
        cut="rois",
        pairs="rois points",
        positions="rois points",
        picks=True,
    ),
)


@_aware.define(_AWARE_SAMPLES)
def roiaware_pool3d(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    out_size: int | Sequence[int],
    max_pts_per_voxel: int,
    mode: str,
) -> Tensor:
    """Return the "max" or "mean" of the features in each voxel of each box, or 0 if it is empty.

    `rois` is `[boxes, 7]`, `pts` is `[points, 3]`, and `pts_feature` is `[points, channels]`. The
    result is `[boxes, x, y, z, channels]`.

    A voxel keeps its first `max_pts_per_voxel - 1` points. Only the features get a gradient.
    """
    check_floats("rois", rois, "boxes", 7)
    check_floats("pts", pts, "points", 3)
    check_floats("pts_feature", pts_feature, pts.shape[0], "channels")
    check_same_device(rois=rois, pts=pts, pts_feature=pts_feature)
    if mode not in ("max", "mean"):
        raise ValueError(f"mode must be 'max' or 'mean', not {mode!r}")
    size = per_axis("out_size", out_size, 3, 1)
    whole_number("out_size", max(size), 1, MAX_BINS)
    check_pairs("the search", rois.shape[0], pts.shape[0])
    check_values("the pooled features", rois.shape[0], *size, pts_feature.shape[1])
    limit = whole_number("max_pts_per_voxel", max_pts_per_voxel, 1)
    return _aware.dispatch(rois.detach(), pts.detach(), pts_feature, size, limit, mode)


def _point_sample(points: int, boxes: int, draw: Draw, wild: bool = True) -> tuple[Any, ...]:
    cloud, values = draw_scene(2, points, boxes, draw, wild)
    return cloud.requires_grad_(), draw.normal(2, points, 4), values, 6


_POINT_SAMPLES: Samples = {
    "finite": partial(_point_sample, 30, 3, wild=False),
    "scene": partial(_point_sample, 50, 5),
    "empty": partial(_point_sample, 0, 2),
}
_point = Op[tuple[Tensor, Tensor]](
    "roipoint_pool3d",
    Form(
        "points[batch points Axes] features[batch points In] boxes[batch boxes Columns] "
        "-> [batch boxes Count Out] [batch boxes]",
        cut="boxes batch",
        pairs="batch points boxes",
        positions="points boxes",
    ),
)


@_point.define(_POINT_SAMPLES)
def roipoint_pool3d(
    points: Tensor, point_features: Tensor, boxes3d: Tensor, num_sampled_points: int
) -> tuple[Tensor, Tensor]:
    """Return each box's first points, repeated if too few, and int32 flags of the empty boxes.

    `points` is `[batch, points, 3]`, `point_features` is `[batch, points, channels]`, and `boxes3d`
    is `[batch, boxes, 7]`. The results are `[batch, boxes, samples, 3 + channels]`, in a dtype that
    rounds neither part, and `[batch, boxes]`.
    """
    check_floats("points", points, "batch", "points", 3)
    check_floats("point_features", point_features, *points.shape[:2], "channels")
    check_floats("boxes3d", boxes3d, points.shape[0], "boxes", 7)
    check_same_device(points=points, point_features=point_features, boxes3d=boxes3d)
    count = whole_number("num_sampled_points", num_sampled_points, 1, MAX_GROUP)
    check_pairs("the search", *boxes3d.shape[:2], points.shape[1])
    check_values("the pooled features", *boxes3d.shape[:2], count, 3 + point_features.shape[2])
    return _point.dispatch(points, point_features, boxes3d.detach(), count)
