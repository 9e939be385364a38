"""Computes the overlaps of each kind of box from its size, its bounds and its intersections."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from compat.backends._shared.boxes.polygons import (
    at_least_zero,
    clipped_area,
    signed_area,
    two_triangles,
)

PAIRS_AT_ONCE = 1 << 20


def pairs_at_once(device: torch.device) -> int:
    """Return how many pairs of boxes one table may compare: more where calls cost more."""
    return PAIRS_AT_ONCE if device.type == "cpu" else 16 * PAIRS_AT_ONCE


def clips_at_once(device: torch.device) -> int:
    """Return how many pairs of polygons to clip together. Each takes about a kilobyte."""
    return 1 << 14 if device.type == "cpu" else 1 << 18


@dataclass(frozen=True)
class Shape:
    """A kind of box, as three functions of matrices that have a box in each row.

    `size` gives each box's area or volume, and `bounds` the (x1, y1, x2, y2) around it. `shared`
    gives the size of what the matching rows of its two arguments have in common.
    """

    size: Callable[[Tensor], Tensor]
    bounds: Callable[[Tensor], Tensor]
    shared: Callable[[Tensor, Tensor], Tensor]


def upright_overlaps(first: Tensor, second: Tensor, mode: str, offset: int) -> Tensor:
    """Return the overlaps of boxes (x1, y1, x2, y2) that broadcast against each other.

    `offset` is added to every width and height, and `mode` is as in `ratio`.
    """

    def side(axis: int) -> Tensor:
        high = first[..., axis + 2].minimum(second[..., axis + 2])
        length = high - first[..., axis].maximum(second[..., axis])
        return at_least_zero(length + offset if offset else length)

    def area(boxes: Tensor) -> Tensor:
        return (boxes[..., 2] - boxes[..., 0] + offset) * (boxes[..., 3] - boxes[..., 1] + offset)

    return ratio(side(0) * side(1), area(first), area(second), mode)


def ratio(shared: Tensor, first: Tensor, second: Tensor, mode: str) -> Tensor:
    """Return a shared size over the union ("iou"), over `first` ("iof"), or as it is.

    The last mode is "intersection". A divisor of 0 or less counts as 1.
    """
    if mode == "intersection":
        return shared
    whole = first + second - shared if mode == "iou" else first
    return shared / whole.masked_fill(whole <= 0, 1)


def bounds_meet(first: Tensor, second: Tensor) -> Tensor:
    """Tell whether boxes (x1, y1, x2, y2), which broadcast, overlap or touch."""
    across = (first[..., 0] <= second[..., 2]) & (second[..., 0] <= first[..., 2])
    return across & (first[..., 1] <= second[..., 3]) & (second[..., 1] <= first[..., 3])


def paired_overlaps(shape: Shape, first: Tensor, second: Tensor, mode: str) -> Tensor:
    """Return the overlap of each pair of matching rows, or NaN if a box is not finite."""
    parts, step = [], clips_at_once(first.device)
    for a, b in zip(first.split(step), second.split(step), strict=True):
        sizes = shape.size(a), shape.size(b)
        # Rounding must not take a ratio above 1. The gradient stays that of the intersection.
        shared = shape.shared(a, b)
        limit = sizes[0].minimum(sizes[1]).detach()
        shared = shared.detach().minimum(limit) + (shared - shared.detach())
        parts.append(ratio(shared, *sizes, mode))
    return torch.cat(parts).masked_fill(_broken(first) | _broken(second), torch.nan)


def all_overlaps(
    shape: Shape, first: Tensor, second: Tensor, mode: str, wanted: Tensor | None = None
) -> Tensor:
    """Return the overlap of every pair, or of the `wanted` ones, as `[first, second]`.

    Only pairs whose bounds meet are clipped. The others get 0, or NaN if a box is not finite.
    """
    near = bounds_meet(shape.bounds(first.detach())[:, None], shape.bounds(second.detach()))
    broken = _broken(first)[:, None] | _broken(second)
    near = near & ~broken if wanted is None else near & ~broken & wanted
    rows, columns = near.nonzero().unbind(1)
    step = clips_at_once(first.device)
    values = [
        paired_overlaps(shape, first.index_select(0, i), second.index_select(0, j), mode)
        for i, j in zip(rows.split(step), columns.split(step), strict=True)
    ]
    table = first.new_zeros(near.shape).index_put((rows, columns), torch.cat(values))
    return table.masked_fill(broken, torch.nan)


def _broken(boxes: Tensor) -> Tensor:
    return ~boxes.isfinite().all(1)


def _rectangle(half: Tensor) -> Tensor:
    x, y = half.unbind(1)
    return torch.unflatten(torch.stack([x, y, -x, y, -x, -y, x, -y], 1), 1, (4, 2))


def _turn(points: Tensor, angles: Tensor) -> Tensor:
    (x, y), cos, sin = points.unbind(2), angles.cos(), angles.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], 2)


def _rotated_size(boxes: Tensor) -> Tensor:
    return at_least_zero(boxes[:, 2]) * at_least_zero(boxes[:, 3])


def _rotated_bounds(boxes: Tensor) -> Tensor:
    reach = _turn(_rectangle(boxes[:, 2:4] / 2), boxes[:, 4:]).amax(1)
    return torch.cat([boxes[:, :2] - reach, boxes[:, :2] + reach], 1)


def _rotated_shared(first: Tensor, second: Tensor) -> Tensor:
    # About the first's centre and along the second's axes, neither a large position nor a common
    # angle costs any precision.
    subjects = _turn(_rectangle(at_least_zero(first[:, 2:4]) / 2), first[:, 4:] - second[:, 4:])
    centres = _turn((second[:, :2] - first[:, :2])[:, None], -second[:, 4:])
    return clipped_area(subjects, centres + _rectangle(at_least_zero(second[:, 2:4]) / 2))


def _footprint(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:]], 1)


def shared_height(first: Tensor, second: Tensor) -> Tensor:
    """Return the height that matching rows of 3D boxes have in common."""
    rise, a, b = second[:, 2] - first[:, 2], first[:, 5] / 2, second[:, 5] / 2
    return at_least_zero(a.minimum(rise + b) - (-a).maximum(rise - b))


def _cuboid_shared(first: Tensor, second: Tensor) -> Tensor:
    height = shared_height(first, second)
    return _rotated_shared(_footprint(first), _footprint(second)) * height


def corners_of(rows: Tensor) -> Tensor:
    """View rows (x1, y1, x2, y2, ...) as polygons `[count, corners, 2]`."""
    return torch.unflatten(rows, 1, (rows.shape[1] // 2, 2))


def _polygon_bounds(rows: Tensor) -> Tensor:
    return torch.cat([corners_of(rows).amin(1), corners_of(rows).amax(1)], 1)


def _quadrilateral_size(rows: Tensor) -> Tensor:
    halves = signed_area(two_triangles(corners_of(rows)).flatten(0, 1))
    return at_least_zero(halves[::2] + halves[1::2])


def _shared_with_quadrilateral(convex: Tensor, rows: Tensor) -> Tensor:
    origin = convex[:, :1].detach()
    windows = (two_triangles(corners_of(rows)) - origin[:, None]).flatten(0, 1)
    halves = clipped_area((convex - origin).repeat_interleave(2, 0), windows)
    return halves[::2] + halves[1::2]


def _quadrilateral_shared(first: Tensor, second: Tensor) -> Tensor:
    one, other = two_triangles(corners_of(first)).unbind(1)
    return _shared_with_quadrilateral(one, second) + _shared_with_quadrilateral(other, second)


def _convex_size(rows: Tensor) -> Tensor:
    if rows.shape[1] == 8:
        return _quadrilateral_size(rows)
    return at_least_zero(signed_area(corners_of(rows)))


ROTATED = Shape(_rotated_size, _rotated_bounds, _rotated_shared)
CUBOID = Shape(
    lambda boxes: _rotated_size(_footprint(boxes)) * at_least_zero(boxes[:, 5]),
    lambda boxes: _rotated_bounds(_footprint(boxes)),
    _cuboid_shared,
)
QUADRILATERAL = Shape(_quadrilateral_size, _polygon_bounds, _quadrilateral_shared)
# Convex hulls first, and quadrilaterals second.
HULL = Shape(
    _convex_size,
    _polygon_bounds,
    lambda hulls, rows: _shared_with_quadrilateral(corners_of(hulls), rows),
)
