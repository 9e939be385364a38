from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch, multiprocessors, tile_rows
from compat.backends.triton._limits import cannot_read, cannot_write

MAX_SIZE = 2**30

_SMALLEST_TILE, _LONGEST_TILE, _VALUES_PER_WARP = 2048, 8192, 512
_WARPS_PER_MULTIPROCESSOR = 32
_SUMMED_ROWS, _SUMMED_COLUMNS = 256, 16


def _declines(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Iterator[str]:
    yield from cannot_write(x, gamma.dtype, dtype)
    if x.shape[1] > MAX_SIZE:
        yield f"a row has more than {MAX_SIZE} values"


@backend.kernel("rms_norm", declines=_declines, limits="rows of 2^30 values")
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    return _rms_norm(x, gamma, eps, dtype)


@backend.kernel("layer_norm", declines=lambda x, *others: cannot_read(x, others[-1]))
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """Torch's fused kernel, which takes one dtype. Only on a GPU are all of its sums float32."""
    if not (x.is_cuda and x.dtype == gamma.dtype == bias.dtype == dtype):
        x, gamma, bias = x.float(), gamma.float(), bias.float()
    return torch.nn.functional.layer_norm(x, gamma.shape, gamma, bias, eps).to(dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, gamma, ctx.eps, _ = inputs
    ctx.save_for_backward(x, gamma)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, gamma = ctx.saved_tensors
    return *_rms_norm_backward(grad, x, gamma, ctx.eps), None, None


def _new_output(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)


def _new_gradients(grad: Tensor, x: Tensor, gamma: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), gamma.new_empty(gamma.shape)


@cache
def _tile(size: int) -> tuple[int, int, int]:
    """The rows, columns and warps of a program."""
    block = block_for(size, _LONGEST_TILE)
    height = max(_SMALLEST_TILE // block, 1)
    return height, block, height * block // _VALUES_PER_WARP


@library_op("triton_rms_norm", fake=_new_output, save=_save, backward=_backward)
def _rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    y = _new_output(x, gamma, eps, dtype)
    rows, size = x.shape
    if size:
        height, block, warps = _tile(size)
        height = tile_rows(height)
        args = x.contiguous(), gamma.contiguous(), y, rows, eps
        launch(
            "transformer.norm.forward",
            cdiv(rows, height),
            *args,
            size,
            height,
            block,
            num_warps=warps,
        )
    return y


@library_op("triton_rms_norm_backward", fake=_new_gradients)
def _rms_norm_backward(grad: Tensor, x: Tensor, gamma: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """It finds each row's scale again, which costs less than keeping it."""
    grad_x, grad_gamma = _new_gradients(grad, x, gamma, eps)
    rows, size = x.shape
    if rows == 0 or size == 0:
        return grad_x, grad_gamma.zero_()
    height, block, warps = _tile(size)
    height = tile_rows(height)
    inputs = x.contiguous(), gamma.contiguous(), grad.contiguous()
    statistics = None
    if size > block:
        statistics = x.new_empty(rows, 2, dtype=torch.float32)
        launch(
            "transformer.norm.row_statistics",
            rows,
            *inputs,
            statistics,
            eps,
            size,
            block,
            num_warps=warps,
        )
    groups = min(cdiv(rows, height), multiprocessors(x.device) * _WARPS_PER_MULTIPROCESSOR // warps)
    parts = x.new_empty(groups, size, dtype=torch.float32)
    args = *inputs, statistics, grad_x, parts, rows, groups, eps
    launch(
        "transformer.norm.backward",
        groups * cdiv(size, block),
        *args,
        size,
        height,
        block,
        num_warps=warps,
    )
    width = tile_rows(_SUMMED_COLUMNS)
    launch(
        "transformer.norm.add_rows",
        cdiv(size, width),
        parts,
        grad_gamma,
        groups,
        size,
        _SUMMED_ROWS,
        width,
    )
    return grad_x, grad_gamma
