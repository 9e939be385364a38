"""Samples maps at points. Torch has this kernel on every device, so it is not an op."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.errors import BadValueError
from compat._base.precision import widen, working_dtype
from compat._ops._checks.limits import MAX_BINS
from compat._ops._checks.settings import IntOrPair, int_pair
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_maps,
    check_same_device,
    check_shape,
)
from compat.dispatch import autocast_dtype

_FAR = 1e4  # Outside any map, yet a pixel coordinate that an int32 holds.


def point_sample(maps: Tensor, points: Tensor, align_corners: bool, **options: Any) -> Tensor:
    """Sample maps at points (x, y) that run from 0 to 1, as torch's `grid_sample` would.

    `points` is a list `[batch, count, 2]` or a grid `[batch, height, width, 2]`, or for volumes
    `[batch, depth, height, width, 3]`. A point that is not finite lies outside.

    The result has the maps' dtype, except under autocast, which keeps sampling in float32.
    """
    check_floating("input", maps)
    check_floating("points", points)
    if maps.dim() == 5:
        check_shape("points", points, maps.shape[0], "depth", "height", "width", 3)
    else:
        check_shape("input", maps, "batch", "channels", "height", "width")
        axes = ("height", "width") if points.dim() == 4 else ("count",)
        check_shape("points", points, maps.shape[0], *axes, 2)
    check_same_device(input=maps, points=points)
    listed = points.dim() == 3
    grid = to_signed_range(points.to(working_dtype(maps.dtype)))
    values = _sample(maps, grid[:, :, None] if listed else grid, align_corners, **options)
    return values[..., 0] if listed else values


def grid_sample(maps: Tensor, grid: Tensor, align_corners: bool) -> Tensor:
    """Sample maps as `point_sample` does, at a grid that runs from -1 to 1."""
    check_maps("im", maps)
    check_floats("grid", grid, maps.shape[0], "height", "width", 2)
    check_same_device(im=maps, grid=grid)
    return _sample(maps, grid.to(working_dtype(maps.dtype)), align_corners)


def _sample(maps: Tensor, grid: Tensor, align_corners: bool, **options: Any) -> Tensor:
    values = torch.nn.functional.grid_sample(
        widen(maps), grid.nan_to_num(-_FAR, _FAR, -_FAR), align_corners=align_corners, **options
    )
    under_autocast = autocast_dtype(maps.device.type, torch.float32) != torch.float32
    return values if under_autocast else values.to(maps.dtype)


def to_unit_range(grid: Tensor) -> Tensor:
    """Take coordinates that run from -1 to 1 to ones that run from 0 to 1."""
    return (grid + 1) / 2


def to_signed_range(points: Tensor) -> Tensor:
    """Take coordinates that run from 0 to 1 to ones that run from -1 to 1."""
    return points * 2 - 1


def cell_centres(size: IntOrPair, device: torch.device | str) -> Tensor:
    """Return the centres (x, y) of a grid's cells, from 0 to 1 and row by row: `[cells, 2]`."""
    y, x = ((torch.arange(n, device=device) + 0.5) / n for n in int_pair("size", size, 1, MAX_BINS))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2).flatten(0, 1)


def roi_points_in_pixels(rois: Tensor, points: Tensor) -> Tensor:
    """Take points that run from 0 to 1 over their RoIs to the image's pixels.

    The result is `[rois, points, 2]`, at least float32, and detached.
    """
    check_floating("rois", rois)
    if rois.dim() != 2 or rois.shape[1] not in (4, 5):
        raise BadValueError(f"rois must have shape [count, 4 or 5], not {list(rois.shape)}")
    check_floats("rel_roi_points", points, rois.shape[0], "points", 2)
    check_same_device(rois=rois, rel_roi_points=points)
    low, high = widen(rois.detach())[:, None, -4:].chunk(2, 2)
    return widen(points.detach()) * (high - low) + low


def relative_to_map(points: Tensor, image: Sequence[int] | Tensor, scale: float) -> Tensor:
    """Take points (x, y) in pixels to fractions of a map's width and height, times `scale`.

    `image` is the map itself, or its (height, width).
    """
    check_floating("abs_img_points", points)
    if points.shape[-1:] != (2,):
        raise ValueError(f"abs_img_points must end in an axis of 2, but is {list(points.shape)}")
    if isinstance(image, Tensor):
        check_shape("img", image, "batch", "channels", "height", "width")
        image = image.shape[2:]
    height, width = int_pair("img", image)
    x, y = widen(points).unbind(-1)
    return torch.stack([x / width, y / height], -1) * scale
