from typing import Any

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.conv.columns import convolve_by_images
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native

_VALUES = 2**23  # Sampled at a time, unless one image has more.


@backend.kernel("deform_conv")
def deform_conv(*args: Any) -> Tensor:
    return convolve_by_images(_columns, _VALUES, *args)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    return _columns_backward(grad, *ctx.saved_tensors)


def _fake(maps: Tensor, places: Tensor) -> Tensor:
    return maps.new_empty(*places.shape[:3], maps.shape[3])


def _fake_backward(grad: Tensor, maps: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    return maps.new_empty(maps.shape), places.new_empty(places.shape)


@library_op("deform_columns", fake=_fake, save=_save, backward=_backward)
def _columns(maps: Tensor, places: Tensor) -> Tensor:
    return native().deform_columns(*dense(maps, places))


@library_op("deform_columns_backward", fake=_fake_backward)
def _columns_backward(grad: Tensor, maps: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    return native().deform_columns_backward(*dense(grad, maps, places))
