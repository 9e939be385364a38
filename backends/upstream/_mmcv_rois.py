"""Keeps from mmcv the RoIs that it would get wrong, or never finish."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from compat.backends._corrections.rois import longest_side, unfit_rois, with_images
from compat.backends._deferred import flag_invalid
from compat.backends.upstream._mmcv import largest_magnitude, unfit, unfit_atomic_sums
from compat.backends.upstream._mmcv_launch import is_captured, on_a_gpu

FAR = 2.0**60  # Off every map at any scale that is taken, and no sum of a few overflows.
_TOO_LARGE = "in a CUDA graph, an RoI without a sampling ratio is too large for mmcv"


def unfit_scale(scale: float) -> Iterator[str]:
    if not 2**-20 <= scale <= 2**20:
        yield "the spatial scale is outside [2^-20, 2^20]"


def unfit_to_sample(
    features: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    sides: Callable[[Tensor], Tensor],
    *,
    on_cpu: bool = False,
    on_npu: str = "",
) -> Iterator[str]:
    """Gives the reasons not to pool these boxes, whose widths and heights `sides` finds.

    Without a `ratio`, mmcv's work grows with an RoI's area, on the map or off it. So that case
    waits for a GPU to look at the boxes, as every case does on another device.
    """
    made = len(boxes) * features.shape[1] * math.prod(size)
    reasons = [
        *unfit(features, boxes, made=made, on_cpu=on_cpu, on_npu=on_npu),
        *unfit_atomic_sums(),
        *unfit_scale(scale),
    ]
    if reasons:
        yield from reasons
    elif not on_a_gpu(boxes):
        yield from unfit_rois(features, boxes, sides(boxes * scale))
    elif _is_looked_at(boxes, ratio) and not largest_magnitude(boxes) <= _reach(features, scale):
        yield "an RoI is huge or not finite"


def pool_safely(
    pool: Callable[[Tensor], Tensor],
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    scale: float,
    ratio: int,
) -> Tensor:
    """Calls `pool` on mmcv's table of RoIs. Those that are not finite are moved off the map."""
    if _is_looked_at(boxes, ratio):
        return pool(with_images(images, boxes))
    largest = torch.linalg.vector_norm(boxes.detach(), torch.inf, dim=1, keepdim=True)
    usable = largest <= (FAR if ratio > 0 else _reach(features, scale))
    pooled = pool(with_images(images, torch.where(usable, boxes, -FAR)))
    if ratio > 0:
        return pooled
    too_large = flag_invalid(usable | ~largest.isfinite(), _TOO_LARGE)
    return torch.where(too_large[..., None, None], torch.nan, pooled)


def _is_looked_at(boxes: Tensor, ratio: int) -> bool:
    return not on_a_gpu(boxes) or (ratio <= 0 and not is_captured(boxes))


def _reach(features: Tensor, scale: float) -> float:
    return 2 * longest_side(features) / scale
