"""Where one rounding changes all that follows, so that two right kernels may differ widely.

The self-check asks these before it blames a kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.boxes import shapes
from compat.backends._shared.boxes.suppression import best_first
from compat.backends.geometry import VoxelGrid

_OVERLAP_MARGIN, _DISTANCE_MARGIN, _CELL_MARGIN = 1e-3, 1e-5, 1 / 32


def _first_difference(actual: Tensor, expected: Tensor) -> int:
    shared = min(len(actual), len(expected))
    return int((actual[:shared] == expected[:shared]).cumprod(0).sum())


def _on_the_threshold(
    overlaps: Callable[[Tensor, Tensor], Tensor],
    actual: Tensor,
    expected: Tensor,
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
) -> bool:
    """Whether the best box that only one list keeps overlaps a kept one by about the threshold."""
    place = _first_difference(actual, expected)
    disputed = torch.cat([actual[place : place + 1], expected[place : place + 1]]).sort().values
    if disputed[0] < 0 or disputed[-1] >= len(boxes):
        return False
    box, kept = disputed[best_first(scores[disputed])[:1]], expected[:place]
    if labels is not None:
        kept = kept[labels[kept] == labels[box]]
    if len(kept) == 0:
        return False
    most = overlaps(boxes[kept].double(), boxes[box].double()).max()
    return bool((most - threshold).abs() <= _OVERLAP_MARGIN)


def upright_nms(*args: Any) -> bool:
    *others, offset = args
    return _on_the_threshold(partial(shapes.upright_overlaps, mode="iou", offset=offset), *others)


def _polygon_overlaps(shape: shapes.Shape, kept: Tensor, box: Tensor) -> Tensor:
    return shapes.paired_overlaps(shape, kept, box.expand_as(kept), "iou")


rotated_nms = partial(_on_the_threshold, partial(_polygon_overlaps, shapes.ROTATED))
quadrilateral_nms = partial(_on_the_threshold, partial(_polygon_overlaps, shapes.QUADRILATERAL))


def furthest_points(actual: Tensor, expected: Tensor, xyz: Tensor, count: int) -> bool:
    """Whether, in each cloud, the first two choices that differ are about equally far."""
    for ours, theirs, cloud in zip(expected, actual, xyz.double(), strict=True):
        place = _first_difference(theirs, ours)
        if place == count:
            continue
        if place == 0 or not 0 <= theirs[place] < len(cloud):
            return False
        rivals = cloud[torch.stack([ours[place], theirs[place]])]
        best, other = (rivals[:, None] - cloud[ours[:place]]).square().sum(2).amin(1)
        if other < best * (1 - _DISTANCE_MARGIN):
            return False
    return True


def off_the_cells_edges(points: Tensor, grid: VoxelGrid, *limits: int) -> tuple[Any, ...]:
    """Voxelization's arguments, with each point that lies near an edge moved into its cell."""
    points, axes = widen(points), len(grid.cells)
    origin, size = points.new_tensor(grid.origin), points.new_tensor(grid.cell_size)
    places = (points[:, :axes] - origin) / size
    cells = places.floor()
    inside = origin + size * (cells + (places - cells).clamp(_CELL_MARGIN, 1 - _CELL_MARGIN))
    return torch.cat([inside, points[:, axes:]], 1), grid, *limits
