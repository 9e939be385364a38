import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from compat.backends._deform_conv import convolve_by_images
from compat.backends._library import library_op
from compat.backends.triton import backend
from compat.backends.triton._atomics import check_atomics, needs_atomics
from compat.backends.triton._launch import block_for, cdiv, dense, launch, tile_rows
from compat.backends.triton._limits import cannot_read

_TILE = 1024
_VALUES = 2**26  # Sampled at a time, unless one image has more.


def _declines(x: Tensor, *_: object) -> Iterator[str]:
    yield from cannot_read(x)
    yield from needs_atomics("input", x)


@backend.kernel("deform_conv", declines=_declines, limits="no deterministic gradient for the input")
def deform_conv(*args: Any) -> Tensor:
    return convolve_by_images(_columns, _VALUES, *args)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
    wants_maps = ctx.needs_input_grad[0]
    by_maps, by_places = _columns_backward(grad, wants_maps, *ctx.saved_tensors)
    return by_maps if wants_maps else None, by_places


def _new_columns(maps: Tensor, places: Tensor) -> Tensor:
    return maps.new_empty(*places.shape[:3], maps.shape[3])


def _new_gradients(
    grad: Tensor, wants_maps: bool, maps: Tensor, places: Tensor
) -> tuple[Tensor, Tensor]:
    return maps.new_zeros(maps.shape if wants_maps else 0), places.new_empty(places.shape)


@library_op("triton_deform_columns", fake=_new_columns, save=_save, backward=_backward)
def _columns(maps: Tensor, places: Tensor) -> Tensor:
    columns = _new_columns(maps, places)
    _run("forward", maps, places, columns)
    return columns


@library_op("triton_deform_columns_backward", fake=_new_gradients)
def _columns_backward(
    grad: Tensor, wants_maps: bool, maps: Tensor, places: Tensor
) -> tuple[Tensor, Tensor]:
    if wants_maps:
        check_atomics("deform_conv", "input")
    by_maps, by_places = _new_gradients(grad, wants_maps, maps, places)
    _run("backward", maps, places, grad.contiguous(), by_maps if wants_maps else None, by_places)
    return by_maps, by_places


def _run(kernel: str, maps: Tensor, places: Tensor, *others: Tensor | None) -> None:
    batch, height, width, channels = maps.shape
    groups, per_image = places.shape[3], math.prod(places.shape[1:4])
    block = block_for(channels // groups, 64)
    rows, count = tile_rows(min(_TILE // block, 128)), batch * per_image
    args = *dense(maps, places), *others, count, per_image, height, width
    constants = groups, channels // groups, rows, block
    launch(f"deform_conv.{kernel}", cdiv(count, rows), *args, *constants)
