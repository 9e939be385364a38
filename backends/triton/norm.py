from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._library import library_op
from compat.backends._precision import at_precision_of
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch, multiprocessors, tile_rows
from compat.backends.triton._limits import cannot_read, cannot_write

MAX_SIZE = 2**30


def _declines(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Iterator[str]:
    yield from cannot_write(x, dtype)
    if x.shape[1] > MAX_SIZE:
        yield f"a row has more than {MAX_SIZE} values"


@backend.kernel("rms_norm", declines=_declines, limits="rows of 2^30 values")
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    return _rms_norm(x, at_precision_of(gamma, x.dtype), eps, dtype)[0]


@backend.kernel("layer_norm", declines=lambda x, *others: cannot_read(x, others[-1]))
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """Torch's fused kernel, which takes one dtype. Only on a GPU are all of its sums float32."""
    if not (x.is_cuda and x.dtype == gamma.dtype == bias.dtype == dtype):
        x, gamma, bias = x.float(), gamma.float(), bias.float()
    return torch.nn.functional.layer_norm(x, gamma.shape, gamma, bias, eps).to(dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_rms_norm_backward(grad, *ctx.saved_tensors), None, None


def _new_outputs(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=dtype), x.new_empty(x.shape[0], dtype=torch.float32)


def _fake_backward(grad: Tensor, x: Tensor, gamma: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), gamma.new_empty(gamma.shape)


def _tile(size: int) -> tuple[int, int, int]:
    """Rows, columns and warps that give each thread 16 values."""
    block = block_for(size, 8192)
    height = max(2048 // block, 1)
    return tile_rows(height), block, height * block // 512


@library_op("triton_rms_norm", fake=_new_outputs, save=_save, backward=_backward)
def _rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    y, scales = _new_outputs(x, gamma, eps, dtype)
    rows, size = x.shape
    if size == 0:
        return y, scales.zero_()
    height, block, warps = _tile(size)
    args = x.contiguous(), gamma.contiguous(), y, scales, rows, eps
    launch("norm.forward", cdiv(rows, height), *args, size, height, block, num_warps=warps)
    return y, scales


@library_op("triton_rms_norm_backward", fake=_fake_backward)
def _rms_norm_backward(
    grad: Tensor, x: Tensor, gamma: Tensor, scales: Tensor
) -> tuple[Tensor, Tensor]:
    rows, size = x.shape
    height, block, warps = _tile(size)
    inputs = x.contiguous(), gamma.contiguous(), scales.contiguous(), grad.contiguous()
    projections = None
    if size > block:
        projections = scales.new_empty(rows)
        launch("norm.project", rows, *inputs, projections, size, block, num_warps=warps)
    groups = min(cdiv(rows, height), multiprocessors(x.device) * 32 // warps)
    by_x, by_gamma = x.new_empty(x.shape), scales.new_empty(groups, size)
    args = *inputs, projections, by_x, by_gamma, rows, groups
    launch("norm.backward", groups * cdiv(size, block), *args, size, height, block, num_warps=warps)
    return by_x, by_gamma.sum(0).to(gamma.dtype)
