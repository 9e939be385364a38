"""Calls that launch every kernel of the transformer and scheduler ops."""

import torch

from compat._ops.fp8.cast import cast
from compat._ops.fp8.matmul import matmul
from compat._ops.fp8.quantize import (
    E4M3,
    E5M2,
    Quantized,
    amax,
    dequantize,
    quantize,
    quantize_blocks,
)
from compat._ops.fp8.tile_quantize import quantize_tiles
from compat._ops.sde.step import sde_step
from compat._ops.transformer.activation import activation
from compat._ops.transformer.norm import rms_norm
from compat._ops.transformer.rotary import rotary
from compat.backends.triton.fp8.matmul import _pad

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


def work(learning, train):
    train(rms_norm(learning(BRAIN, 2, 4096), learning(BRAIN, 4096), 1e-5, False))
    train(rms_norm(learning(SINGLE, 1, 9000), learning(SINGLE, 9000), 1e-5, False))
    train(activation(learning(BRAIN, 2, 2048), "silu", True))
    train(activation(learning(HALF, 1, 1), "gelu", False))
    train(activation(learning(SINGLE, 1, 2), "srelu", True))
    train(rotary(learning(BRAIN, 2, 3, 4, 128), *torch.zeros(2, 3, 1, 128), False))
    rotary(learning(HALF, 1, 80), *torch.zeros(2, 64, dtype=HALF), True)
    x, scale = learning(BRAIN, 2, 4096), torch.ones(2)
    train(*sde_step(x, x, x.float(), scale, scale, scale, BRAIN))
    sde_step(*[torch.zeros(2, 1)] * 3, scale, scale, None, None)
    x = torch.zeros(64, 128, dtype=BRAIN)
    data, _ = quantize(x, amax(x), E4M3)
    dequantize(Quantized(data, scale[0], E4M3))
    dequantize(Quantized(*quantize_blocks(x.T, E5M2, True), E5M2))
    _pad(data.T, 128, 64)
    cast(x[:1], None, E5M2, True, False)
    cast(x, scale[0], E4M3, False, True)
    wide = torch.zeros(256, 512, dtype=BRAIN)
    left = Quantized(*quantize_tiles(wide.T.contiguous().T, E5M2, False, False, 0.0), E5M2)
    right = Quantized(*quantize_tiles(wide, E4M3, True, True, 1e-4), E4M3)
    dequantize(right)
    matmul(left, right, x[0].repeat(2), BRAIN)
    matmul(*[Quantized(*quantize_tiles(x[:1], E4M3, False, True, 0.0), E4M3)] * 2, None, SINGLE)
