from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


def new_output(
    maps: Tensor, images: Tensor, boxes: Tensor, size: Sequence[int], *_: object
) -> Tensor:
    return maps.new_empty((boxes.shape[0], maps.shape[1], *size))


def new_gradient(grad: Tensor, *others: Any) -> Tensor:
    return grad.new_empty(others[3])


def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, images, boxes, _, scale, ratio, largest, aligned = inputs
    ctx.options = list(maps.shape), scale, ratio, aligned
    ctx.save_for_backward(maps if largest else None, images, boxes)


def backward(gradient: Callable[..., Tensor], ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return gradient(grad, *ctx.saved_tensors, *ctx.options), *[None] * 7
