from typing import Any

import torch
from torch import Tensor

from compat.backends._deform_conv import tap_places, weigh_columns
from compat.backends._library import library_op
from compat.backends._precision import widen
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
    maps = widen(x).permute(0, 2, 3, 1).contiguous()
    places = tap_places(offset.to(maps.dtype), mask, weight.shape[2:], stride, padding, dilation)
    length = max(1, _VALUES // max(1, places.shape[1] * places.shape[2] * x.shape[1]))
    chunks = zip(maps.split(length), places.contiguous().split(length), strict=True)
    columns = (_columns(*chunk).flatten(0, 1) for chunk in chunks)
    sites = x.shape[0], *offset.shape[2:]
    return weigh_columns(columns, weight.to(maps.dtype), bias, groups, sites).to(dtype)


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
