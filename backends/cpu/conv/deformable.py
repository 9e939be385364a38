"""Deformable convolution: the C++ samples the columns, and torch multiplies them."""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat.backends._shared.conv.columns import convolve_by_images
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native

_VALUES = 2**23  # Sampled at a time, unless one image has more.


@backend.kernel("deform_conv")
def deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Tensor:
    return convolve_by_images(
        _columns,
        _VALUES,
        x,
        offset,
        mask,
        weight,
        bias,
        stride,
        padding,
        dilation,
        groups,
        deform_groups,
        dtype,
    )


def _save(ctx: Any, maps: Tensor, places: Tensor) -> None:
    ctx.save_for_backward(maps, places)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    grad_maps, grad_places = _columns_backward(grad, *ctx.saved_tensors)
    return {"maps": grad_maps, "places": grad_places}


def _fake(maps: Tensor, places: Tensor) -> Tensor:
    return maps.new_empty(*places.shape[:3], maps.shape[3])


def _fake_backward(maps: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    return maps.new_empty(maps.shape), places.new_empty(places.shape)


@library_op("deform_columns", fake=_fake, save=_save, backward=_backward)
def _columns(maps: Tensor, places: Tensor) -> Tensor:
    return native().deform_columns(*dense(maps, places))


@library_op("deform_columns_backward", fake=_fake_backward)
def _columns_backward(grad: Tensor, maps: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    return native().deform_columns_backward(*dense(grad, maps, places))
