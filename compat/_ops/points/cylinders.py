"""Finds the points inside turned cylinders, as GraspNet does around a gripper."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.exporting import is_exporting_to_onnx
from compat._base.precision import widen
from compat._ops._checks.limits import MAX_GROUP, check_values
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floats, check_same_device, check_tensor
from compat._ops.points._clouds import check_clouds
from compat.backends._shared.points.pairs import nth_true

_PAIRS_AT_ONCE = 2**20


def cylinder_query(
    xyz: Tensor, centres: Tensor, axes: Tensor, radius: float, low: float, high: float, count: int
) -> Tensor:
    """Return the first `count` points in each cylinder, as int32 `[batch, centres, count]`.

    `xyz` is `[batch, points, 3]`, and `centres` is `[batch, centres, 3]`. `axes` has a 3 by 3
    matrix for each centre, flattened or not, whose first column is the cylinder's axis. A point
    must lie strictly between `low` and `high` along it, and nearer than `radius` to it. A short row
    is padded with its first point, and one that has none with 0.
    """
    check_clouds(3, xyz=xyz, new_xyz=centres)
    check_tensor("rot", axes)
    check_floats("rot", axes, *centres.shape[:2], *([3, 3] if axes.dim() == 4 else [9]))
    check_same_device(xyz=xyz, rot=axes)
    count = whole_number("nsample", count, 1, MAX_GROUP)
    check_values("the neighbours", *centres.shape[:2], count)
    cloud = widen(xyz.detach())
    frames = axes.detach().to(cloud.dtype).reshape(*centres.shape[:2], 1, 3, 3)
    batch, points = xyz.shape[:2]

    def search(middles: Tensor, turns: Tensor) -> Tensor:
        offsets = cloud[:, None] - middles[:, :, None]
        height, u, v = ((offsets * turns[..., column]).sum(3) for column in range(3))
        inside = (u * u + v * v < radius**2) & (height > low) & (height < high)
        rows = _first_flagged(inside, count)
        first = rows[..., :1]
        return torch.where(rows < points, rows, first.masked_fill(first == points, 0))

    if is_exporting_to_onnx():
        return search(centres.detach().to(cloud.dtype), frames)
    at_once = max(1, _PAIRS_AT_ONCE // max(batch * points, 1))
    parts = centres.detach().to(cloud.dtype).split(at_once, 1), frames.split(at_once, 1)
    return torch.cat(list(map(search, *parts)), 1)


def _first_flagged(flags: Tensor, count: int) -> Tensor:
    """Return the int32 places of each row's first `count` flags, or else the row's length."""
    if is_exporting_to_onnx():
        places = pad((~flags).long(), (0, count), value=1) * flags.shape[2]
        places = places + torch.arange(places.shape[2], device=flags.device)
        return places.topk(count, largest=False).values.clamp(max=flags.shape[2]).int()
    ranks = torch.arange(1, count + 1, device=flags.device)
    return nth_true(flags.cumsum(2, dtype=torch.int32), ranks).int()
