"""RMSNorm by our own kernels, and LayerNorm by torch's fused one."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat.backends import Limit
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch, multiprocessors, tile_rows
from compat.backends.triton._limits import cannot_run, cannot_run_or_round

_SMALLEST_TILE, _LONGEST_TILE, _VALUES_PER_WARP = 2048, 8192, 512
_WARPS_PER_MULTIPROCESSOR = 32
_SUMMED_ROWS, _SUMMED_COLUMNS = 256, 16


@backend.kernel(
    "rms_norm",
    declines=lambda x, gamma, eps, dtype: cannot_run_or_round(x, gamma.dtype, dtype),
    limits=[Limit("rows of at most 2^30 values", lambda x: x.shape[1] <= 2**30)],
)
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    return _rms_norm(x, gamma, eps, dtype)


@backend.kernel("layer_norm", casts="gamma bias", declines=cannot_run)
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """Run torch's fused kernel, which takes one dtype, and sums in float32 only on a GPU."""
    if not (x.is_cuda and x.dtype == gamma.dtype == bias.dtype == dtype):
        x, gamma, bias = x.float(), gamma.float(), bias.float()
    return torch.nn.functional.layer_norm(x, gamma.shape, gamma, bias, eps).to(dtype)


def _save(ctx: Any, x: Tensor, gamma: Tensor, eps: float) -> None:
    ctx.eps = eps
    ctx.save_for_backward(x, gamma)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    x, gamma = ctx.saved_tensors
    grad_x, grad_gamma = _rms_norm_backward(grad, x, gamma, ctx.eps)
    return {"x": grad_x, "gamma": grad_gamma}


def _new_output(x: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)


def _new_gradients(x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), gamma.new_empty(gamma.shape)


@cache
def _tile(size: int) -> tuple[int, int, int]:
    """Return the rows, columns and warps of a program."""
    block = block_for(size, _LONGEST_TILE)
    height = max(_SMALLEST_TILE // block, 1)
    return height, block, height * block // _VALUES_PER_WARP


@library_op("triton_rms_norm", fake=_new_output, save=_save, backward=_backward)
def _rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    y = _new_output(x, dtype)
    rows, size = x.shape
    if size:
        height, block, warps = _tile(size)
        height = tile_rows(height)
        args = x.contiguous(), gamma.contiguous(), y, rows, eps, size, height, block
        launch("transformer.norm.forward", cdiv(rows, height), *args, num_warps=warps)
    return y


@library_op("triton_rms_norm_backward", fake=_new_gradients)
def _rms_norm_backward(grad: Tensor, x: Tensor, gamma: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Return both gradients. Finding each row's scale again costs less than keeping it."""
    grad_x, grad_gamma = _new_gradients(x, gamma)
    rows, size = x.shape
    if rows == 0 or size == 0:
        return grad_x, grad_gamma.zero_()
    height, block, warps = _tile(size)
    height = tile_rows(height)
    inputs = x.contiguous(), gamma.contiguous(), grad.contiguous()
    statistics = None
    if size > block:
        statistics = x.new_empty(rows, 2, dtype=torch.float32)
        measured = *inputs, statistics, eps, size, block
        launch("transformer.norm.row_statistics", rows, *measured, num_warps=warps)
    groups = min(cdiv(rows, height), multiprocessors(x.device) * _WARPS_PER_MULTIPROCESSOR // warps)
    parts = x.new_empty(groups, size, dtype=torch.float32)
    args = *inputs, statistics, grad_x, parts, rows, groups, eps, size, height, block
    launch("transformer.norm.backward", groups * cdiv(size, block), *args, num_warps=warps)
    width = tile_rows(_SUMMED_COLUMNS)
    summed = parts, grad_gamma, groups, size, _SUMMED_ROWS, width
    launch("transformer.norm.add_rows", cdiv(size, width), *summed)
    return grad_x, grad_gamma
