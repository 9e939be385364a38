"""Points to voxels. A cell's key counts x fastest, and a point outside the grid has -1."""

import triton
import triton.language as tl


@triton.jit
def _cell_on_axis(coordinates, live, origin, cell_size, cells):
    """Return each coordinate's cell on one axis, or -1 outside the grid."""
    scaled = tl.div_rn(tl.load(coordinates, live, 0).to(tl.float32) - origin, cell_size)
    cell = tl.where((scaled >= 0) & (scaled < 2147483648.0), scaled, -1.0).to(tl.int32)
    return tl.where(cell < cells, cell, -1)


@triton.jit
def _store_cell(cells, row, live, x, y, z, AXES: tl.constexpr):
    last = cells + row * AXES + AXES - 1
    tl.store(last, x, live)
    if AXES > 1:
        tl.store(last - 1, y, live)
    if AXES > 2:
        tl.store(last - 2, z, live)


@triton.jit(do_not_specialize=["size", "x_cells", "y_cells", "z_cells"])
def locate(
    points,
    found,
    size,
    columns,
    x_origin,
    y_origin,
    z_origin,
    x_size,
    y_size,
    z_size,
    x_cells,
    y_cells,
    z_cells,
    AXES: tl.constexpr,
    AS_KEYS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `found` with each point's key, or else its cell (z, y, x)."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    point, live = points + row * columns, row < size
    x = _cell_on_axis(point, live, x_origin, x_size, x_cells)
    y = _cell_on_axis(point + 1, live, y_origin, y_size, y_cells) if AXES > 1 else tl.zeros_like(x)
    z = _cell_on_axis(point + 2, live, z_origin, z_size, z_cells) if AXES > 2 else tl.zeros_like(x)
    inside = (x >= 0) & (y >= 0) & (z >= 0)
    if AS_KEYS:
        key = (z.to(tl.int64) * y_cells + y) * x_cells + x
        tl.store(found + row, tl.where(inside, key, -1), live)
    else:
        x, y, z = tl.where(inside, x, -1), tl.where(inside, y, -1), tl.where(inside, z, -1)
        _store_cell(found, row, live, x, y, z, AXES)


@triton.jit(do_not_specialize=["size"])
def mark_first_points(keys, rows, is_first, size, BLOCK: tl.constexpr):
    """Mark each voxel's first point. `keys` are sorted stably, and `rows` are their points."""
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = place < size
    key, before = tl.load(keys + place, live, -1), tl.load(keys + place - 1, live & (place > 0), -1)
    tl.store(is_first + tl.load(rows + place, live, 0), (key != before).to(tl.int32), live)


@triton.jit(
    do_not_specialize=["size", "halvings", "voxel_count", "max_points", "x_cells", "y_cells"]
)
def fill(
    points,
    keys,
    rows,
    voxels_so_far,
    voxels,
    cells,
    counts,
    point_voxels,
    size,
    halvings,
    columns,
    voxel_count,
    max_points,
    x_cells,
    y_cells,
    AXES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Put each sorted point in its voxel and slot, which the start of its run of keys gives."""
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = place < size
    key, row = tl.load(keys + place, live, -1), tl.load(rows + place, live, 0)
    inside = key >= 0
    start, high = tl.zeros_like(place), place
    for _ in range(halvings):
        middle = (start + high) >> 1
        below = tl.load(keys + middle, inside, -1) < key
        start, high = tl.where(below, middle + 1, start), tl.where(below, high, middle)
    first_row = tl.load(rows + start, inside, 0)
    voxel, slot = tl.load(voxels_so_far + first_row, inside, 0).to(tl.int64) - 1, place - start
    has_voxel = inside & (voxel < voxel_count)
    tl.store(point_voxels + row, tl.where(has_voxel, voxel, -1), live)

    ends_run = has_voxel & (tl.load(keys + place + 1, place + 1 < size, -1) != key)
    tl.store(counts + voxel, tl.minimum(slot + 1, max_points), ends_run)
    line = key // x_cells
    _store_cell(cells, voxel, ends_run, key % x_cells, line % y_cells, line // y_cells, AXES)

    source, target = points + row * columns, voxels + (voxel * max_points + slot) * columns
    for first_column in range(0, columns, 4):
        column = first_column + tl.arange(0, 4)[None, :]
        stored = (has_voxel & (slot < max_points))[:, None] & (column < columns)
        tl.store(target[:, None] + column, tl.load(source[:, None] + column, stored), stored)
