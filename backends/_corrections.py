"""Corrections for what mmcv's kernels and their ports to Ascend get wrong alike."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat.backends._layout import joined
from compat.backends._point_pairs import chunks
from compat.backends.geometry import VoxelGrid

# They take the logarithms of sigmoid(x) and 1 - sigmoid(x), which lose their digits beyond these.
LOWEST_LOGIT, HIGHEST_LOGIT = -80, 12
_LONGEST_SIDE = 2048  # Of an RoI in pixels, unless the map is larger.
# They cap squared distances at 1e10. Points within the first stay under it, even from the second.
_REACH, _BEYOND = 2.0**14, 8e4

# From points and boxes to int32 `[batch, points, boxes]`.
_Flags = Callable[[Tensor, Tensor], Tensor]


def unfit_logits(x: Tensor) -> Iterator[str]:
    """This waits for the device, as the check of the targets has."""
    if not ((x >= LOWEST_LOGIT) & (x <= HIGHEST_LOGIT)).all():
        yield f"the kernel is inexact for logits outside [{LOWEST_LOGIT}, {HIGHEST_LOGIT}]"


def weighted_and_reduced(
    loss: Tensor, target: Tensor, weight: Tensor | None, reduction: str
) -> Tensor:
    """For the background, their focal loss would read past the weights' end."""
    if weight is not None:
        loss = loss * pad(weight.float(), (0, 1), value=1).index_select(0, target)[:, None]
    if reduction == "none":
        return loss.contiguous()
    return loss.sum() / (len(loss) if reduction == "mean" else 1)


def unfit_rois(features: Tensor, boxes: Tensor, sides: Tensor) -> Iterator[str]:
    """A huge RoI would hang them. This waits for the device, as the check of the images has."""
    usable = (sides >= 0) & (sides <= max(_LONGEST_SIDE, *features.shape[2:]))
    if not (usable.all() & (boxes.abs() < 2**24).all()):
        yield "an RoI is reversed, huge or not finite"


def with_images(images: Tensor, boxes: Tensor) -> Tensor:
    return torch.cat([images[:, None].to(boxes.dtype), boxes], 1).contiguous()


def all_boxes(flags_of: _Flags, points: Tensor, boxes: Tensor) -> Tensor:
    """They test the footprints alone, since they round the top and bottom and let a NaN in."""
    points, boxes = points.float().contiguous(), boxes.float().contiguous()
    flat_points, flat_boxes = points.clone(), boxes.clone()
    flat_points[..., 2], flat_boxes[..., 2], flat_boxes[..., 5] = 0, -1, 2
    z, bottom, height = points[:, :, None, 2], boxes[:, None, :, 2], boxes[:, None, :, 5]
    return flags_of(flat_points, flat_boxes).mul_((z >= bottom) & (z <= bottom + height))


def first_box(flags_of: _Flags, points: Tensor, boxes: Tensor) -> Tensor:
    count = boxes.shape[1]
    countdown = torch.arange(count, 0, -1, dtype=torch.int32, device=boxes.device)
    parts = chunks(points.shape[1], len(boxes) * count, points.device)
    best = joined(
        [(all_boxes(flags_of, points[:, p], boxes) * countdown).amax(2) for p in parts], 1
    )
    return torch.where(best > 0, count - best, -1)


def shrunk(xyz: Tensor) -> Tensor:
    """Finite points, brought within reach. Scaling by a power of two changes no choice."""
    for _ in range(2):
        xyz = torch.where(xyz.abs().amax((1, 2), keepdim=True) > _REACH, xyz * 2**-25, xyz)
    return xyz


def within_reach(first: Tensor, second: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each cloud, and which of its points are usable. The others lie beyond all that are."""
    both = torch.cat([first.float(), second.float()], 1)
    usable = (both.abs() < 2**63).all(2, keepdim=True)
    both = shrunk(torch.where(usable, both, 0))
    both[..., :1] += _BEYOND * ~usable
    sizes = [first.shape[1], second.shape[1]]
    clouds = map(Tensor.contiguous, both.split(sizes, 1))
    return list(zip(clouds, usable.split(sizes, 1), strict=True))


def nearest_by(
    search: Callable[[Tensor, Tensor, int], Tensor], xyz: Tensor, centres: Tensor, k: int
) -> Tensor:
    """`[batch, centres, k]`, from a `search` that needs k points and finite, capped distances."""
    (xyz, _), (centres, usable) = within_reach(xyz, centres)
    found = min(k, xyz.shape[1])
    firsts = torch.arange(found, dtype=torch.int32, device=xyz.device)
    return pad(torch.where(usable, search(xyz, centres, found), firsts), (0, k - found))


def weights_gradient(grad: Tensor, features: Tensor, indices: Tensor) -> Tensor:
    """Of three-point interpolation, which they leave out."""
    places = (at[:, None].expand_as(grad) for at in indices.long().unbind(2))
    return torch.stack([(features.gather(2, at) * grad).sum(1) for at in places], 2)


def _cells_inside(points: Tensor, grid: VoxelGrid) -> tuple[Tensor, Tensor]:
    """The rows of the points in a grid of three axes, and their cells (x, y, z) as floats."""
    origin, size, counts = points.new_tensor([grid.origin, grid.cell_size, grid.cells])
    cells = ((points[:, :3] - origin) / size).floor()
    (rows,) = ((cells >= 0) & (cells < counts)).all(1).nonzero(as_tuple=True)
    return rows, cells[rows]


def voxelized_by(
    group: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]],
    points: Tensor,
    grid: VoxelGrid,
    max_points: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`group` gives voxels, cells and counts on a grid of unit cells that starts at 0.

    It gets each point behind the middle of its cell, so its rounding and a NaN cannot matter.
    """
    wide = points.float()
    rows, wanted = _cells_inside(wide, grid)
    point_voxels = rows.new_full((len(points),), -1)
    if len(rows) == 0:
        return (
            points.new_zeros(0, max_points, wide.shape[1]),
            wanted.int(),
            rows.int(),
            point_voxels,
        )
    voxels, cells, counts = group(torch.cat([wanted + 0.5, wide[rows]], 1))
    keys, sought = (
        (z * grid.cells[1] + y) * grid.cells[0] + x
        for z, y, x in (cells.unbind(1), wanted.int().flip(1).unbind(1))
    )
    keys, order = keys.sort()
    places = torch.searchsorted(keys, sought).clamp(max=len(keys) - 1)
    point_voxels[rows] = torch.where(keys[places] == sought, order[places], -1)
    return voxels[..., 3:].contiguous().to(points.dtype), cells, counts, point_voxels
