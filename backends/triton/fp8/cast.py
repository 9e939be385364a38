"""The cast to FP8 that also transposes, chooses the scale and inverts it."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8.quantize import new_amax
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import cannot_run
from compat.backends.triton.fp8.quantize import amax, format_constants

_ROWS, _COLUMNS = 64, 128


def _new_cast(x: Tensor, transposed: bool) -> tuple[Tensor, Tensor, Tensor]:
    data = x.new_empty(x.shape, dtype=torch.uint8)
    turned = data.new_empty(x.T.shape if transposed else (0, 0))
    return data, turned, x.new_empty(1, dtype=torch.float32)


@backend.kernel("fp8_cast", declines=cannot_run, limits=[NO_EMPTY_TENSOR])
@library_op("triton_fp8_cast", fake=lambda x, transposed: (*_new_cast(x, transposed), new_amax(x)))
def cast(
    x: Tensor, scale: Tensor | None, fp8: torch.dtype, power_of_two: bool, transposed: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    largest = amax(x) if scale is None else new_amax(x)
    data, turned, inverse = _new_cast(x, transposed)
    launch(
        "fp8.cast.cast",
        cdiv(x.shape[0], _ROWS) * cdiv(x.shape[1], _COLUMNS),
        *(x, scale, largest.view(torch.int32), data, turned if transposed else None, inverse),
        *(*x.shape, *x.stride(), power_of_two, *format_constants(fp8), _ROWS, _COLUMNS),
        num_warps=8,
    )
    return data, turned, inverse, largest
