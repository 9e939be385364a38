"""Keeps from mmcv the RoIs that it would get wrong, or never finish."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.deferred_checks import flag_invalid
from compat.backends import Limit
from compat.backends._shared.rois.corrections import rois_are_ordinary, with_images
from compat.backends.upstream._mmcv_launch import on_a_gpu

FAR_OFF = 2.0**60  # Off every map at any scale that is taken, and no sum of a few overflows.
# In pixels of the map. Beyond the second, a rounding of the corners could lengthen a side.
_LONGEST_SIDE, _FARTHEST = 2**14, 2**24
_TOO_LARGE = "an RoI without a sampling ratio is too large for mmcv, which would hang"

Sides = Callable[[Tensor], Tensor]


SCALE_IN_RANGE = Limit("a spatial scale from 2^-20 to 2^20", lambda scale: 2**-20 <= scale <= 2**20)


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
    pool: Callable[[Tensor], Tensor],
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    scale: float,
    ratio: int,
    sides: Sides,
) -> Tensor:
    """Call `pool` on mmcv's table of RoIs. Those that are not finite are moved off the map.

    Without a `ratio`, mmcv's work grows with an RoI's area, on the map or off it. So a huge RoI
    then gives NaN, and a later call raises.
    """
    if not on_a_gpu(boxes):
        return pool(with_images(images, boxes))
    largest = _largest_in_rows(boxes.detach())
    if ratio > 0:
        return pool(with_images(images, torch.where(largest <= FAR_OFF, boxes, -FAR_OFF)))
    longest = max(_LONGEST_SIDE, 2 * max(features.shape[2:]))
    is_short = _largest_in_rows(sides(boxes.detach())) <= longest / scale
    usable = is_short & (largest <= _FARTHEST / scale)
    too_large = flag_invalid(usable == (largest < torch.inf), _TOO_LARGE)
    pooled = pool(with_images(images, torch.where(usable, boxes, -FAR_OFF)))
    return torch.where(too_large[..., None, None], torch.nan, pooled)


def _largest_in_rows(table: Tensor) -> Tensor:
    largest: Tensor = torch.linalg.vector_norm(table, torch.inf, dim=1, keepdim=True)
    return largest
