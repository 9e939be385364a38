"""Ops that only move values: PSANet's masks, TIN's shifts and ORN's rotated filters."""

import math
from typing import Any

import torch
from torch import Tensor

from compat._base.fault_messages import BAD_PLACES
from compat._ops._checks.limits import check_values
from compat._ops._checks.settings import IntOrPair, check_or_clamp_indices, int_pair
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat.dispatch import Draw, Form, Op, Samples

_PSA_SAMPLES: Samples = {
    "collect": lambda draw: (draw.normal(2, 15, 2, 3), (3, 5), False),
    "empty": lambda draw: (draw.normal(0, 1, 2, 2), 1, False),
    "distribute": lambda draw: (draw.normal(1, 4, 3, 4).mT, 2, True),
}
_psa_mask = Op[Tensor](
    "psa_mask", Form("x[batch In height width] -> [batch pixels height width]", cut="batch")
)


@_psa_mask.define(_PSA_SAMPLES)
def psa_mask(x: Tensor, mask_size: IntOrPair, distribute: bool) -> Tensor:
    """Lay the window in each pixel's channels over the map, centred on that pixel.

    `x` is `[batch, rows * columns, height, width]`, for a `mask_size` of (rows, columns). The
    result is `[batch, height * width, height, width]` in `x`'s dtype, with 0 where a window does
    not reach. Its channels are the places on the map, and its last two axes the pixels whose
    windows these are. `distribute` swaps the two.
    """
    rows, columns = int_pair("mask_size", mask_size)
    check_floats("input", x, "batch", rows * columns, "height", "width")
    check_values("the attention map", x.shape[0], *x.shape[2:], *x.shape[2:])
    return _psa_mask.dispatch(x, rows, columns, distribute)


_TIN_SAMPLES: Samples = {
    "plain": lambda draw: (draw.normal(2, 4, 6, 3), draw.integers(5, 2, 3).int() - 2),
    "empty": lambda draw: (draw.normal(0, 2, 2, 3), draw.integers(1, 0, 2)),
    "far": lambda draw: (draw.normal(3, 3, 5, 4).mT, draw.integers(9, 3, 4) - 4),
}
_tin_shift = Op[Tensor](
    "tin_shift",
    Form(
        "x[batch Frames Channels pixels] shift[batch Groups] -> [batch Frames Channels pixels]",
        cut="batch pixels",
    ),
)


@_tin_shift.define(_TIN_SAMPLES)
def tin_shift(x: Tensor, shift: Tensor) -> Tensor:
    """Delay each group of channels by its number of frames, and fill with zeros.

    `x` is `[batch, frames, channels, pixels]`, and the result is like it. `shift` is int32 or int64
    `[batch, groups]`, for equal runs of channels, and may be negative.
    """
    check_floats("input", x, "batch", "frames", "channels", "pixels")
    check_integer("shift", shift)
    check_shape("shift", shift, x.shape[0], "groups")
    if not 0 < shift.shape[1] <= x.shape[2] or x.shape[2] % shift.shape[1]:
        raise ValueError(
            f"shift has {shift.shape[1]} groups, which must divide input's {x.shape[2]} channels"
        )
    check_same_device(input=x, shift=shift)
    return _tin_shift.dispatch(x, shift)


def _turned(draw: Draw) -> tuple[Any, ...]:
    places = draw.raw_normal(18, 4).argsort(0).reshape(2, 3, 3, 4) + 1
    return draw.normal(2, 3, 2, 3, 3), places.int().to(draw.device)


def _colliding(draw: Draw) -> tuple[Any, ...]:
    return draw.normal(2, 2, 1, 3, 2).mT, draw.integers(6, 1, 2, 3, 2) + 1


_rotated_filter = Op[Tensor]("active_rotated_filter", Form(""))


@_rotated_filter.define({"turned": _turned, "colliding": _colliding})
def active_rotated_filter(x: Tensor, indices: Tensor) -> Tensor:
    """Return a copy of each filter for each rotation, with its entries moved.

    `x` is `[out, in, orientations, height, width]`. `indices` is
    `[orientations, height, width, rotations]`, and says, counting from 1, where each rotation puts
    each entry. Of entries with one place, the last wins. The result is
    `[out * rotations, in * orientations, height, width]`.
    """
    check_floats("input", x, "out planes", "in planes", "orientations", "height", "width")
    check_integer("indices", indices)
    check_shape("indices", indices, *x.shape[2:], "rotations")
    check_same_device(input=x, indices=indices)
    entries = math.prod(x.shape[2:])
    places, strays = check_or_clamp_indices(
        indices.flatten(0, 2), "indices", 1, entries, BAD_PLACES
    )
    filters = _rotated_filter.dispatch(x, places - 1)
    return filters if strays is None else torch.where(strays.any(), torch.nan, filters)
