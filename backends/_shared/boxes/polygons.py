"""Plane geometry with gradients, on polygons stored as `[count, corners, 2]`.

Corners run from +x towards +y and may repeat. Callers move each pair of polygons near the origin.
"""

import torch
from torch import Tensor

from compat._base.torch_private import is_transformed
from compat.backends._shared.points.pairs import chunk_length

_CLAMP_PASSES_TIES = torch.__version__ < "2.14"


def at_least_zero(values: Tensor) -> Tensor:
    """Return the values with 0 for the negative ones. An exact 0 passes its gradient on.

    The compiled kernels do the same where boxes touch, but a recent torch's `clamp` does not.
    """
    if _CLAMP_PASSES_TIES or not (values.requires_grad or is_transformed()):
        return values.clamp(min=0)
    return torch.where(values >= 0, values, values.detach().clamp(min=0))


def cross(a: Tensor, b: Tensor) -> Tensor:
    """Return the cross product of vectors (x, y) that lie on the last axis."""
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def take(polygons: Tensor, corners: Tensor) -> Tensor:
    """Return each polygon's corners at the places that its row of `corners` names."""
    return polygons.gather(1, corners[..., None].expand(-1, -1, 2))


def signed_area(polygons: Tensor) -> Tensor:
    """Return each polygon's area, which is negative if its corners run from +y towards +x."""
    spokes = polygons[:, 1:] - polygons[:, :1]
    return cross(spokes[:, :-1], spokes[:, 1:]).sum(1) / 2


def anticlockwise(polygons: Tensor) -> Tensor:
    """Return the polygons, reversed where need be so that they run from +x towards +y."""
    return torch.where((signed_area(polygons) < 0)[:, None, None], polygons.flip(1), polygons)


def clip(subjects: Tensor, windows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the area that each convex subject shares with its window, and its outline.

    A window is convex, and its corners differ. The outline means nothing where the area is 0.
    """
    edges = windows.roll(-1, 1) - windows
    meets = torch.ones(len(subjects), dtype=torch.bool, device=subjects.device)
    for start, edge in zip(windows.unbind(1), edges.unbind(1), strict=True):
        subjects, remains = _cut(subjects, start[:, None], edge[:, None])
        meets = meets & remains
    return torch.where(meets, at_least_zero(signed_area(subjects)), 0), subjects


def clipped_area(subjects: Tensor, windows: Tensor) -> Tensor:
    """Return the area that each convex subject shares with its convex window."""
    return clip(subjects, windows)[0]


def _cut(polygons: Tensor, start: Tensor, edge: Tensor) -> tuple[Tensor, Tensor]:
    """Return each polygon's part left of a line, with one more corner, and whether it exists.

    Corners stay in order and edges are never intersected with each other, so a corner that rounding
    puts on the wrong side changes the area only by a sliver.
    """
    count = polygons.shape[1]
    slots = torch.arange(count + 1, device=polygons.device)
    depth = cross(edge, polygons - start)
    with torch.no_grad():
        scale = (polygons.abs() * edge.abs().flip(2)).sum(2).amax(1, keepdim=True)
        noise = 2 * torch.finfo(polygons.dtype).eps * scale
        deepest, origin = depth.max(1, keepdim=True)
    # Seen from the deepest corner, the corners to drop are one run, from `first` to `last`.
    order = (origin + slots) % count
    ring, depth = take(polygons, order), depth.gather(1, order)
    outside = depth[:, 1:count] < -noise
    first = torch.where(outside, slots[1:count], count).amin(1, keepdim=True)
    last = torch.where(outside, slots[1:count], 0).amax(1, keepdim=True).maximum(first - 1)

    inner, outer = torch.cat([first - 1, last + 1], 1), torch.cat([first, last], 1)
    height = depth.gather(1, inner)
    height = height - height.detach().clamp(max=0)  # On the line, but still free to move.
    cuts = (first < count) & (deepest > noise)
    share = torch.where(cuts, height, 0) / torch.where(cuts, height - depth.gather(1, outer), 1)
    near = take(ring, inner)
    crossings = near + share[..., None] * (take(ring, outer) - near)

    source = torch.where(slots <= last + 1, count + 2, slots - 1)
    source = torch.where(slots < first, slots, torch.where(slots == first, count + 1, source))
    return take(torch.cat([ring, crossings], 1), source), (deepest > noise)[:, 0]


def convex_hull(points: Tensor) -> Tensor:
    """Return the hull of each set of points, its last corner repeated to keep their number."""
    count = points.shape[1]
    slots = torch.arange(count, device=points.device)
    for axis in (1, 0):
        points = take(points, points[..., axis].sort(dim=1, stable=True).indices)
    # A point is on the lower chain unless it lies above a chord from an earlier to a later one.
    spans = (slots[None, :, None] < slots[:, None, None]) & (slots[:, None, None] < slots)
    lower, upper = [], []
    for part in points.detach().split(chunk_length(count**3, points.device)):
        rays = part[:, None] - part[:, :, None]
        turns = torch.where(spans, cross(rays[:, :, :, None], rays[:, :, None]), 0)
        # A point on a side is no corner: as one, it would take the gradient of the side's ends.
        x, y = rays.unbind(3)
        opposed = x[..., None] * x[:, :, None] + y[..., None] * y[:, :, None] < 0
        between = spans & (turns == 0) & opposed
        lower.append(~((turns > 0) | between).flatten(2).any(2))
        upper.append(~((turns < 0) | between).flatten(2).any(2))
    below, above = torch.cat(lower), torch.cat(upper)
    place = torch.where(below, slots, torch.where(above, 2 * count - slots, 3 * count))
    last = (below | above).sum(1, keepdim=True) - 1
    return take(points, place.sort(dim=1, stable=True).indices.gather(1, slots.minimum(last)))


def two_triangles(quadrilaterals: Tensor) -> Tensor:
    """Return two triangles that cover each quadrilateral, as `[count, 2, 3, 2]`.

    It may be concave. Sides that cross are untangled first.
    """
    slots = torch.arange(4, device=quadrilaterals.device)
    turns = _turns(quadrilaterals)
    tangled = ((turns > 0).sum(1) == 2) & ((turns < 0).sum(1) == 2)
    # Of the two sides that cross, each joins corners that turn opposite ways.
    swap_first, swap_middle = slots ^ (slots < 2).long(), slots % 2 * 2 + slots // 2
    swapped = torch.where((turns[:, :1] > 0) == (turns[:, 1:2] > 0), swap_first, swap_middle)
    corners = anticlockwise(take(quadrilaterals, torch.where(tangled[:, None], swapped, slots)))
    # The diagonal from the corner that turns least lies inside.
    corners = take(corners, (_turns(corners).argmin(1, keepdim=True) + slots) % 4)
    return torch.stack([corners[:, :3], corners.roll(2, 1)[:, :3]], 1)


def _turns(polygons: Tensor) -> Tensor:
    edges = polygons.detach().roll(-1, 1) - polygons.detach()
    return cross(edges.roll(1, 1), edges)
