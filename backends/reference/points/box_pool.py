"""Pools the points inside 3D boxes, which are those of `compat._ops.points.in_boxes`."""

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import chunks, in_box_frame, nth_true, widen_both
from compat.backends._shared.points.results import pool_box_voxels, take_box_points
from compat.backends._shared.scatter.ranks import ranks_in_runs
from compat.backends._shared.scatter.row_groups import reduce_groups
from compat.backends.reference import backend


@backend.kernel("roiaware_pool3d")
def roiaware_pool3d(
    rois: Tensor, points: Tensor, features: Tensor, size: tuple[int, ...], limit: int, mode: str
) -> Tensor:
    """Cut each box into voxels, and reduce the features of the points in each.

    Args:
        rois: (x, y, z of the bottom, dx, dy, dz, yaw), as `[boxes, 7]`.
        points: `[points, 3]`.
        features: `[points, channels]`, which alone gets a gradient.
        size: The number of voxels along a box's own x, y and z.
        limit: A voxel keeps its first `limit - 1` points.
        mode: "max" or "mean". Of equal largest values, the first gets the gradient.

    Returns:
        `[boxes, *size, channels]` in the features' dtype, with 0 in an empty voxel.
    """
    members = _members(*widen_both(rois, points), size, limit - 1)
    return pool_box_voxels(reduce_groups, features, members, (len(rois), *size), mode)


def _members(
    rois: Tensor, points: Tensor, size: tuple[int, ...], most: int
) -> tuple[Tensor, Tensor]:
    """Return pairs of a voxel and one of its first `most` points, by voxel and then by point."""
    found = [points.new_zeros(2, 0, dtype=torch.int64)]
    for part in chunks(len(rois), len(points), points.device):
        inside, places = in_box_frame(points, rois[part, None])
        boxes, rows = inside.nonzero(as_tuple=True)
        voxels = boxes + part.start
        for axis, (place, cells) in enumerate(zip(places, size, strict=True)):
            side = rois[part][boxes, 3 + axis]
            from_face = place[boxes, rows] + (side / 2 if axis < 2 else 0)
            cell = (from_face / (side / cells)).nan_to_num(0).clamp(0, cells - 1)
            voxels = voxels * cells + cell.long()
        voxels, order = voxels.sort(stable=True)
        found.append(torch.stack([voxels, rows[order]])[:, ranks_in_runs(voxels) < most])
    voxels, rows = torch.cat(found, 1)
    return voxels, rows


@backend.kernel("roipoint_pool3d")
def roipoint_pool3d(
    points: Tensor, features: Tensor, boxes: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Return each box's first `count` points with their features, and flags of empty boxes.

    Args:
        points: `[batch, points, 3]`.
        features: `[batch, points, channels]`.
        boxes: (x, y, z of the bottom, dx, dy, dz, yaw), as `[batch, boxes, 7]`.
        count: A box with fewer points repeats them in turn, and one with none gets zeros.

    Returns:
        `[batch, boxes, count, 3 + channels]`, in the dtype to which the first two promote, and
        int32 `[batch, boxes]`.
    """
    batch, size = points.shape[:2]
    cloud, boxes = widen_both(points.detach(), boxes)
    indices = points.new_zeros(*boxes.shape[:2], count, dtype=torch.int64)
    slots = torch.arange(count, dtype=torch.int32, device=points.device)
    boxes_to_search = boxes.shape[1] if size else 0
    for part in chunks(boxes_to_search, batch * size, points.device):
        totals = in_box_frame(cloud[:, None], boxes[:, part, None])[0].cumsum(2, dtype=torch.int32)
        indices[:, part] = nth_true(totals, slots % totals[..., -1:].clamp(min=1) + 1)
    return take_box_points(points, features, indices)
