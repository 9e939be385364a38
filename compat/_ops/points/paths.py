"""Headings along paths in the plane, and points' places relative to a path."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.precision import widen
from compat._ops._checks.limits import check_values
from compat._ops._checks.tensors import check_floats, check_same_device, check_tensor
from compat._ops.image.feature_maps import largest_so_far

_LEAST_STEP, _LEAST_LENGTH = 0.1, 1e-5


def path_headings(paths: Tensor, origins: Tensor | None) -> Tensor:
    """Return the angle of each step of `paths`, `[batch, paths, steps, 2]`, from `[batch, 2]`.

    Only a step that gains over 0.1 in x or in y has an angle of its own. Any other repeats the
    angle before it, which at the start is 0. The result is `[batch, paths, steps]`.
    """
    check_floats("anchors", paths, "batch", "anchors", "steps", 2)
    if origins is None:
        origins = paths.new_zeros(paths.shape[0], 2)
    check_floats("origin_pos", origins, paths.shape[0], 2)
    check_same_device(anchors=paths, origin_pos=origins)
    points = widen(paths)
    starts = origins.to(points.dtype)[:, None, None].expand(*paths.shape[:2], 1, 2)
    steps = points - torch.cat([starts, points], 2)[:, :, :-1]
    counts = (steps > _LEAST_STEP).any(3)
    dx, dy = steps.masked_fill(~counts[..., None], 1).unbind(3)  # (0, 0) has no gradient.
    numbers = torch.arange(1, paths.shape[2] + 1, device=paths.device)
    latest = largest_so_far(numbers * counts, 2)
    return pad(torch.atan2(dy, dx), (1, 0)).gather(2, latest).to(paths.dtype)


def frenet_coordinates(points: Tensor, line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the two ends of each point's segment of a polyline, and its place (s, l) by that.

    `points` is `[..., points, 2]`, as each result is, and `line` is `[..., vertices, 2]`. The
    segment starts at the nearest vertex, unless that is the last one or the point lies back towards
    the one before. s is the length along the line, and l the distance to its left.
    """
    check_tensor("pt", points)
    check_floats("pt", points, *points.shape[:-2], "points", 2)
    check_floats("poly_line", line, *points.shape[:-2], "vertices", 2)
    check_same_device(pt=points, poly_line=line)
    last = line.shape[-2] - 1
    if last < 1:
        raise ValueError(f"poly_line must have at least 2 vertices, not {last + 1}")
    check_values("the table of distances", *points.shape, last + 1)
    spots = widen(points)
    vertices = line.to(spots.dtype)

    def vertex(numbers: Tensor) -> Tensor:
        return vertices.gather(-2, numbers[..., None].expand_as(spots))

    offsets = spots.detach()[..., None, :] - vertices.detach()[..., None, :, :]
    nearest = offsets.square().sum(-1).argmin(-1)
    here, before = vertex(nearest), vertex((nearest - 1).clamp(min=0))
    lies_back = ((spots - here) * (before - here)).sum(-1) > 0
    segment = nearest - (lies_back | (nearest == last)).long()

    start, end = vertex(segment), vertex(segment + 1)
    lengths = (vertices[..., 1:, :] - vertices[..., :-1, :]).norm(dim=-1)
    travelled = pad(lengths.cumsum(-1), (1, 0)).gather(-1, segment)
    along = (end - start) / lengths.gather(-1, segment).clamp(min=_LEAST_LENGTH)[..., None]
    (x, y), (cos, sin) = (spots - start).unbind(-1), along.unbind(-1)
    places = torch.stack([travelled + x * cos + y * sin, y * cos - x * sin], -1)
    return start.to(line.dtype), end.to(line.dtype), places.to(points.dtype)
