"""Activations, plain or gated, in one launch each way."""

from functools import partial

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.transformer import activation as shared
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round

_TILE, _GATED_BLOCK, _WARPS = 2048, 512, 8


@library_op("triton_activation_backward", fake=shared.new_gradient)
def _activation_backward(grad: Tensor, x: Tensor, function: str, gated: bool) -> Tensor:
    grad_x = shared.new_gradient(x)
    _run(
        "transformer.activation.backward",
        function,
        gated,
        x.contiguous(),
        grad.contiguous(),
        grad_x,
    )
    return grad_x


@backend.kernel(
    "activation", declines=lambda x, function, gated, dtype: cannot_run_or_round(x, dtype)
)
@library_op(
    "triton_activation",
    fake=shared.new_output,
    save=shared.save,
    backward=partial(shared.backward, _activation_backward),
)
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    y = shared.new_output(x, gated, dtype)
    _run("transformer.activation.forward", function, gated, x.contiguous(), y)
    return y


def _run(kernel: str, function: str, gated: bool, x: Tensor, *buffers: Tensor) -> None:
    """Launch a kernel over `x`. `buffers` are that kernel's other tensors."""
    rows, size = (x.shape[0], x.shape[1] // 2) if gated else (1, x.numel())
    block = block_for(size, _GATED_BLOCK) if gated else _TILE
    height = tile_rows(_TILE // block) if gated else 1
    programs = cdiv(rows, height) * cdiv(size, block)
    args = x, *buffers, rows, size, function, gated, height, block
    launch(kernel, programs, *args, num_warps=_WARPS)
