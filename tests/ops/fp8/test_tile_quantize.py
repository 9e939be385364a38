"""The bytes and scales of tiles, against a loop over them and hand-worked cases."""

import math

import pytest
import torch
from torch.testing import assert_close

from compat._ops.fp8 import Quantized, dequantize
from compat._ops.fp8.tile_quantize import quantize_tiles

from .helpers import E4M3, E5M2, cast, tile_scales


@pytest.mark.verifies("fp8_tile_quantize")
@pytest.mark.parametrize("square", [False, True])
@pytest.mark.parametrize(
    ("fp8", "power_of_two", "least", "dtype"),
    [
        (E4M3, True, 0.0, torch.bfloat16),
        (E4M3, False, 0.0, torch.float32),
        (E5M2, True, 2.0**-10, torch.float32),
    ],
)
def test_each_tile_has_its_own_scale(backend, square, fp8, power_of_two, least, dtype):
    sizes = torch.logspace(-9, 9, 135)[:, None] * torch.logspace(3, -3, 261)
    x = (torch.randn(135, 261) * sizes).to(dtype)
    x[0, :128] = 0
    scales = tile_scales(x, fp8, 128 if square else 1, power_of_two, least)
    codes = cast(x * scales, fp8)
    for laid_out in (x, x.T.contiguous().T):
        data, inverses = quantize_tiles(laid_out, fp8, square, power_of_two, least)
        assert_close(
            (data, inverses), (codes.view(torch.uint8), 1 / scales[:, ::128]), rtol=0, atol=0
        )
        assert_close(
            dequantize(Quantized(data, inverses, fp8)),
            codes.double() / scales,
            check_dtype=False,
            rtol=1e-6,
            atol=0,
        )


@pytest.mark.parametrize(
    ("values", "inverse", "codes"),
    [
        ([3, -1], 2**-7, [384, -128]),
        ([448, 1], 1, [448, 1]),
        ([449, 1], 2, [224, 0.5]),
        ([0, 0], 1, [0, 0]),
        ([math.nan, 3], 2**-7, [math.nan, 384]),
        ([-math.inf, 3], 1, [-448, 3]),
        ([2**-125, 0], 2**-127, [4, 0]),
    ],
)
def test_worked_cases(backend, values, inverse, codes):
    data, inverses = quantize_tiles(torch.tensor([values]).float(), E4M3, False, True, 0.0)
    assert inverses.item() == inverse
    assert_close(data.view(E4M3).float(), torch.tensor([codes]).float(), equal_nan=True)
