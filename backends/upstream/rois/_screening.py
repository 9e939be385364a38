"""Keeps from mmcv the RoIs that it would get wrong, or never finish."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.compiling import hidden_from_dynamo
from compat._base.deferred_checks import flag_invalid
from compat._base.fault_messages import bad_image
from compat.backends import Limit
from compat.backends._shared.rois.corrections import rois_are_ordinary, with_images
from compat.backends.upstream._mmcv_launch import on_a_gpu

FAR_OFF = 2.0**60  # Off every map at any scale that is taken, and no sum of a few overflows.
# In pixels of the map. Beyond the second, a rounding of the corners could lengthen a side.
_LONGEST_SIDE, _FARTHEST = 2**14, 2**24
_TOO_LARGE = "is too large for mmcv, which would hang without a sampling ratio"

Sides = Callable[[Tensor], Tensor]


SCALE_IN_RANGE = Limit("a spatial scale from 2^-20 to 2^20", lambda scale: 2**-20 <= scale <= 2**20)


class Reach(NamedTuple):
    """The largest coordinate that an RoI may have, and its longest side if that is bounded too."""

    farthest: float
    sides: Sides | None = None
    longest: float = 0


def reach_of(features: Tensor, scale: float, ratio: int, sides: Sides) -> Reach:
    """Return the RoIs that mmcv can take. Without a `ratio`, its work grows with their area."""
    if ratio > 0:
        return Reach(FAR_OFF)
    return Reach(_FARTHEST / scale, sides, max(_LONGEST_SIDE, 2 * max(features.shape[2:])) / scale)


def ordinary_rois_off_a_gpu(sides: Sides, name: str = "boxes") -> Limit:
    """Return the limit on the RoIs' values. On a GPU it reads none, and `pool_safely` copes.

    Elsewhere it waits for the device, so it goes last.

    Args:
        sides: Finds the RoIs' widths and heights.
        name: The op's name for its RoIs.
    """

    def holds(features: Tensor, rois: Tensor, scale: float) -> bool:
        return on_a_gpu(rois) or rois_are_ordinary(features, rois, sides(rois * scale))

    text = "no reversed, huge or non-finite RoI, unless on a GPU"
    return Limit(text, holds, of=f"features {name} scale")


def pool_safely(
    op: str,
    pool: Callable[[Tensor], Tensor],
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    reach: Reach,
) -> Tensor:
    """Call `pool` on mmcv's table of RoIs, in which those beyond `reach` lie off the map.

    An RoI without an image gives NaN, and a later call raises. So does a finite one beyond a
    `reach` that bounds the sides. One test of the whole table finds them all.
    """
    if not on_a_gpu(boxes):
        return pool(with_images(images, boxes))
    columns = 1 + boxes.shape[1]
    sides = [] if reach.sides is None else [reach.sides(boxes.detach())]
    table = torch.cat([images[:, None].to(boxes.dtype), boxes, *sides], 1)
    bounds = _kept_bounds if type(table) is Tensor else _bounds  # A tracer's must not be kept.
    low, high, off_the_map = bounds(len(features), columns, reach, boxes.device)
    is_within = table.detach().clamp(low, high) == table
    is_usable = is_within.all(1, keepdim=True)
    pooled = pool(torch.where(is_usable, table[:, :columns], off_the_map))
    is_valid, fault = is_within[:, :1], bad_image(op)
    if sides:
        largest = torch.linalg.vector_norm(boxes.detach(), torch.inf, dim=1, keepdim=True)
        is_valid = torch.where(largest < torch.inf, is_usable, is_valid)
        fault = f"{fault}, or {_TOO_LARGE}"
    # Off the map an RoI has no gradient, so autograd need not see this.
    pooled.detach().masked_fill_(flag_invalid(is_valid, fault)[..., None, None], torch.nan)
    return pooled


def _bounds(batch: int, columns: int, reach: Reach, device: torch.device) -> tuple[Tensor, ...]:
    """Return the table's least and largest row, and an RoI that lies off the first map."""
    largest = [reach.farthest] * (columns - 1) + [reach.longest] * (2 if reach.sides else 0)
    rows = [0, *(-bound for bound in largest)], [batch, *largest], [0] + [-FAR_OFF] * len(largest)
    bounds = torch.tensor(rows, dtype=torch.float32, device="cpu")
    bounds[1, 0] = bounds[1, 0].nextafter(bounds[0, 0])
    low, high, off_the_map = bounds.to(device)
    return low, high, off_the_map[:columns]


# Each upload waits, and a CUDA graph may read it at any later time.
_kept_bounds = hidden_from_dynamo(cache(_bounds))
