"""What the kernels of RoIAlign share: a fake, a derivative, and the turn of channels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients


def new_output(maps: Tensor, boxes: Tensor, size: Sequence[int]) -> Tensor:
    """Return an unfilled output, `[boxes, channels, *size]`."""
    return maps.new_empty((boxes.shape[0], maps.shape[1], *size))


def save(
    ctx: Any,
    maps: Tensor,
    images: Tensor,
    boxes: Tensor,
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> None:
    """Keep the boxes, and the maps too if backward must find each bin's largest sample again."""
    ctx.shape, ctx.scale, ctx.ratio, ctx.aligned = list(maps.shape), scale, ratio, aligned
    ctx.save_for_backward(maps if largest else None, images, boxes)


def backward(gradient: Callable[..., Tensor], ctx: Any, grad: Tensor) -> Gradients:
    """Return the gradient of the maps, which a backend's `gradient` computes."""
    maps, images, boxes = ctx.saved_tensors
    grad_maps = gradient(grad, maps, images, boxes, ctx.shape, ctx.scale, ctx.ratio, ctx.aligned)
    return {"maps": grad_maps}


def turn_channels(pooled: Tensor, angles: Tensor, orientations: int) -> Tensor:
    """Roll each run of `orientations` channels by its RoI's angle, for `riroi_align_rotated`."""
    pooled = pooled.unflatten(1, (pooled.shape[1] // orientations, orientations))
    turn = (angles * orientations / math.tau).nan_to_num(0, 0, 0).view(-1, 1, 1, 1, 1)
    whole = turn.floor()
    each = torch.arange(orientations, device=angles.device)[:, None, None]
    source = each - whole.remainder(orientations).long()
    this, following = (
        pooled.gather(2, (source + step).remainder(orientations).expand_as(pooled))
        for step in (0, 1)
    )
    part = turn - whole
    return torch.lerp(this, following, part).flatten(1, 2)
