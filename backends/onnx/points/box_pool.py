"""Pools the points inside 3D boxes, from a table of which box holds which point."""

import math

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Result,
    Value,
    arange,
    concat,
    full,
    given,
    op,
    run,
    run_all,
    where,
)
from compat.backends.onnx._rows import reduced_into, sorted_into_runs
from compat.backends.onnx.points._tables import first_flagged
from compat.backends.onnx.points.in_boxes import in_box_frame
from compat.backends.onnx.scatter.reduce import reduced_groups


@backend.kernel("roiaware_pool3d")
def roiaware_pool3d(
    rois: Tensor, points: Tensor, features: Tensor, size: tuple[int, ...], limit: int, mode: str
) -> Tensor:
    boxes, cloud, values = given(rois), given(points), given(features)
    pairs = op("NonZero", in_box_frame(cloud, boxes[:, None])[0], dtype=torch.int64)
    cells = _cells(cloud.take(pairs[1]), boxes.take(pairs[0]), size)
    voxels = pairs[0] * math.prod(size) + cells
    order, groups, ranks = sorted_into_runs(voxels)
    filled, kept = voxels.take(order.take(ranks.eq(0).nonzero())), (ranks < limit - 1).nonzero()
    members = values.take(pairs[1].take(order.take(kept)))
    reduced = reduced_groups(members, groups.take(kept), filled.size(0), mode)[0]
    zeros = full(0.0, boxes.size(0) * math.prod(size), values.size(1))
    pooled = reduced_into(zeros, filled[:, None], reduced, "add")
    shape = rois.shape[0], *size, features.shape[1]
    return run(pooled.reshape(boxes.size(0), *size, values.size(1)), shape, features.dtype)


def _cells(points: Value, boxes: Value, size: tuple[int, ...]) -> Value:
    """Return the voxel of each point within the box of the same row."""
    cells = full(0, 1)
    for axis, (place, count) in enumerate(zip(in_box_frame(points, boxes)[1], size, strict=True)):
        side = boxes[:, 3 + axis]
        along = (place + side / 2 if axis < 2 else place) / (side / count)
        cells = cells * count + where(along > 0, along, 0.0).clamp(most=count - 1).long()
    return cells


@backend.kernel("roipoint_pool3d")
def roipoint_pool3d(
    points: Tensor, features: Tensor, boxes: Tensor, count: int
) -> tuple[Tensor, ...]:
    cloud = given(points)
    is_inside, _ = in_box_frame(cloud[:, None], given(boxes)[:, :, None])
    places, is_found = first_flagged(is_inside, count)
    members = is_found.float().sum(2, keep=True).long()
    places = places.take_along(arange(count) % members.clamp(1), 2)
    batch, size, table = cloud.size(0), cloud.size(1), concat([cloud, given(features)], 2)
    table = concat([table.reshape(batch * size, table.size(2)), full(0.0, 1, table.size(2))])
    rows = where(members > 0, arange(batch)[:, None, None] * size + places, batch * size)
    shape = *boxes.shape[:2], count, 3 + features.shape[2]
    return run_all(
        Result(table.take(rows), shape, torch.promote_types(points.dtype, features.dtype)),
        Result(members[..., 0].eq(0), boxes.shape[:2], torch.int32),
    )
