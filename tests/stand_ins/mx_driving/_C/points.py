"""Searches among points, and voxels."""

import torch
from torch_npu._calls.kernel import on_device, require

from ..ops._checks import check_floats


@on_device
def knn(xyz, centres, k, is_from_knn):
    """Squares stop at 1e10, where lanes past the cloud's end tie. The last of equals wins."""
    check_floats(xyz, centres, on_950=True)
    require(xyz.shape[1] == centres.shape[2] == 3, "the clouds' layout")
    require(xyz.isfinite().all() and centres.isfinite().all(), "the sort's order of NaN is unknown")
    squares = (xyz[:, None] - centres[..., None]).square().sum(2).clamp(max=1e10)
    squares = torch.nn.functional.pad(squares, (0, k), value=1e10)
    best, places = squares.flip(2).sort(stable=True)
    return best[..., :k], (squares.shape[2] - 1 - places[..., :k]).int()


@on_device
def radius(x, y, ptr_x, ptr_y, r, most):
    """Gives room for all pairs, and 8 copies of their number. The radius is squared in float32."""
    check_floats(x, y)
    require(x.dim() == y.dim() == 2 and x.shape[1] == y.shape[1] < 9, "the clouds' layout")
    require(ptr_x.dtype == ptr_y.dtype == torch.int32, "the pointers are not int32")
    require(max(ptr_x.diff().max(), ptr_y.diff().max()) < 2048, "a sample overruns its buffer")
    limit, pairs = torch.tensor(r, dtype=torch.float32).square(), []
    for sample in range(len(ptr_x) - 1):
        points = x[ptr_x[sample] : ptr_x[sample + 1]]
        for query in range(ptr_y[sample], ptr_y[sample + 1]):
            inside = ((points - y[query]).square().sum(1) < limit).nonzero()[:most, 0]
            pairs += [(query, point) for point in (inside + ptr_x[sample]).tolist()]
    edges = torch.zeros(2, len(y) * most, dtype=torch.int32)
    edges[:, : len(pairs)] = torch.tensor(pairs).view(-1, 2).T
    return edges, torch.full((8,), len(pairs), dtype=torch.int32)


@on_device
def furthest_point_sampling_with_dist(table, gaps, count):
    """The last point is taken again once no gap is above 0, and a NaN spreads."""
    check_floats(table, on_950=True)
    chosen, batch = torch.zeros(len(table), count, dtype=torch.int64), torch.arange(len(table))
    for step in range(1, count):
        gaps = gaps.minimum(table[batch, chosen[:, step - 1]])
        chosen[:, step] = torch.where(gaps.amax(1) > 0, gaps.argmax(1), chosen[:, step - 1])
    return chosen.int()


@on_device
def _dynamic_cells(points, *grid):
    check_floats(points, on_950=True)
    counts, size, low = torch.tensor(grid, dtype=torch.float32).view(3, 3)
    cells = ((points[:, :3] - low) / size).floor()
    outside = ((cells < 0) | (cells >= counts)).any(1, keepdim=True)
    return torch.where(outside, -1, cells.nan_to_num(0)).int().flip(1).T


def dynamic_voxelization(points, coors, *grid):
    """Always (z, y, x), and stored column by column. A NaN is in cell 0."""
    return _dynamic_cells(points, *grid).T


@on_device
def hard_voxelize(points, voxel_size, coors_range, max_points, max_voxels, layout):
    """Multiplies by the sizes' reciprocals, and packs cells into 11, 11 and 8 bits."""
    check_floats(points, on_950=True)
    require(max_points <= 1000, "max_points is over 1000")
    held = max_points * (-(-points.shape[1] // 8) * 32 + 4) + 8 * points.shape[1]
    require(held < 177 * 1024, "a voxel does not fit the core's memory")
    size, (low, high) = torch.tensor(voxel_size), torch.tensor(coors_range).view(2, 3)
    cells = ((points[:, :3] - low) * (1 / size)).floor().nan_to_num(0)
    inside = ((cells >= 0) & (cells < ((high - low) / size).round())).all(1)
    require(inside.any(), "no point is in the grid")
    members = {}
    for point, (x, y, z) in zip(points[inside], cells[inside].long().tolist(), strict=True):
        members.setdefault((x % 2048, y % 2048, z % 256), []).append(point)
    cells, groups = zip(*list(members.items())[:max_voxels], strict=True)
    voxels = torch.zeros(len(cells), max_points, points.shape[1])
    for voxel, group in zip(voxels, groups, strict=True):
        voxel[: len(group)] = torch.stack(group[:max_points])
    cells, counts = torch.tensor(cells).int(), torch.tensor(list(map(len, groups))).int()
    cells = cells if layout == "XYZ" else cells.flip(1)
    return len(cells), voxels, cells, counts.clamp(max=max_points)
