"""The fake and the derivative of our own kernels for RoIAlign."""

from collections.abc import Callable, Sequence
from typing import Any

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
