"""Voxel R-CNN's search for the points in the voxels around a centre."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.exporting import is_exporting_to_onnx
from compat._ops._checks.limits import MAX_GROUP, MAX_TAPS, check_product, check_values
from compat._ops._checks.settings import positive_length, whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.points._clouds import draw_clouds
from compat._ops.sparse import per_axis
from compat.dispatch import Draw, Form, Op

_BAD_TABLES = (
    "voxel_query: new_coords must name samples of point_indices, which must name rows of xyz"
)


def _sample(centres: int, draw: Draw) -> tuple[Any, ...]:
    xyz, places = draw_clouds(40, centres, draw)
    table = (draw.integers(80, 2, 4, 5, 6) - 40).int()
    cells = torch.cat([draw.integers(2, centres, 1), draw.integers(9, centres, 3) - 2], 1)
    return xyz[0], places[0], cells.int(), table, (1, 2, 1), 1.7, 5


_query = Op[Tensor](
    "voxel_query",
    Form(
        "xyz[points Axes] centres[centres Axes] cells[centres Columns] table[batch z y x] "
        "-> [centres Count]",
        cut="centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_query.define({"window": partial(_sample, 23), "empty": partial(_sample, 0)})
def voxel_query(
    xyz: Tensor,
    new_xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    max_range: Sequence[int],
    radius: float,
    nsample: int,
) -> Tensor:
    """Return the first points near each centre, going through a window of voxels by z, y and x.

    Args:
        xyz: The points, `[points, 3]`.
        new_xyz: The centres, `[centres, 3]`.
        new_coords: Each centre's (sample, z, y, x), `[centres, 4]`. It may lie outside the grid.
        point_indices: Each voxel's row of `xyz`, or a negative number, `[batch, z, y, x]`.
        max_range: How many voxels the window reaches to each side, along z, y and x.
        radius: A point counts if it is at most this far from the centre.
        nsample: The most points of a centre.

    Returns:
        int32 `[centres, nsample]`. A short row is padded with its first point, and one that has
        none is -1 and then zeros.
    """
    check_floats("xyz", xyz, "points", 3)
    check_floats("new_xyz", new_xyz, "centres", 3)
    check_integer("new_coords", new_coords)
    check_shape("new_coords", new_coords, new_xyz.shape[0], 4)
    check_integer("point_indices", point_indices)
    check_shape("point_indices", point_indices, "batch", "z", "y", "x")
    check_same_device(xyz=xyz, new_xyz=new_xyz, new_coords=new_coords, point_indices=point_indices)
    reach = per_axis("max_range", max_range, 3, 0)
    check_product("max_range", tuple(2 * side + 1 for side in reach), "voxels", MAX_TAPS)
    count = whole_number("nsample", nsample, 1, MAX_GROUP)
    check_values("the groups", new_xyz.shape[0], count)
    radius = positive_length("radius", radius)
    new_coords = _checked_cells(new_coords, point_indices, xyz.shape[0])
    places = xyz.detach(), new_xyz.detach()
    return _query.dispatch(*places, new_coords, point_indices, reach, radius, count)


def _checked_cells(cells: Tensor, table: Tensor, points: int) -> Tensor:
    """Return the centres' cells, once their samples and the voxels' rows are checked.

    That waits once. On a GPU a fault moves every window off the grid, and a later call raises.
    """
    if is_exporting_to_onnx() or len(cells) == 0:
        return cells
    last = table.amax() if table.numel() else table.new_full((), -1)
    extremes = torch.stack([cells[:, 0].amin().long(), cells[:, 0].amax().long(), last.long()])
    if defers(cells) and table.numel() > 0:
        is_valid = (extremes[0] >= 0) & (extremes[1] < len(table)) & (extremes[2] < points)
        nowhere = pad(extremes.new_full((1, 3), -MAX_TAPS), (1, 0))
        return torch.where(flag_invalid(is_valid, _BAD_TABLES), nowhere, cells)
    low, high, last_row = extremes.tolist()
    if low < 0 or high >= len(table):
        raise ValueError(
            f"new_coords names sample {low if low < 0 else high}, "
            f"but point_indices has {len(table)}"
        )
    if last_row >= points:
        raise ValueError(f"point_indices holds {last_row}, outside {points} points")
    return cells
