"""FP8's bytes, against torch's cast, torchao and hand-worked cases."""

import math

import pytest
import torch
from torch.testing import assert_close

from compat._ops.fp8 import CurrentScaling, Quantized, dequantize
from compat._ops.fp8.quantize import quantize, quantize_blocks

from .helpers import E4M3, E5M2, cast


@pytest.mark.verifies("fp8_quantize", "fp8_dequantize")
@pytest.mark.parametrize("fp8", [E4M3, E5M2])
def test_every_float16_and_its_neighbours_round_as_torch_does(backend, fp8):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).float()
    values = halves[~halves.isnan()] * torch.tensor([[1 - 2**-23], [1], [1 + 2**-23]])
    data, _ = quantize(values, torch.tensor(1.0), fp8)
    assert torch.equal(data, cast(values, fp8).view(torch.uint8))
    assert torch.equal(dequantize(Quantized(data, torch.tensor(1.0), fp8)), data.view(fp8).float())


@pytest.mark.verifies("mxfp8_quantize")
@pytest.mark.oracle("torchao")
@pytest.mark.parametrize("fp8", [E4M3, E5M2])
@pytest.mark.parametrize("mode", ["RCEIL", "FLOOR"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mxfp8_has_torchaos_bytes(backend, fp8, mode, dtype):
    from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx

    x = (torch.randn(70, 96) * torch.logspace(-20, 20, 70)[:, None]).to(dtype)
    x[0, :32], x[1, 0] = 0, torch.finfo(fp8).max
    scales, data = to_mx(x, fp8, 32, ScaleCalculationMode[mode])
    expected = data.view(torch.uint8), scales.view(torch.uint8)
    for laid_out in (x, x.T.contiguous().T):
        assert_close(quantize_blocks(laid_out, fp8, mode == "RCEIL"), expected)


@pytest.mark.verifies("fp8_amax")
def test_worked_cases(backend):
    data, scale, _ = CurrentScaling(E4M3).quantize(torch.tensor([[3, -1, 0.1]]))
    assert (data.view(E4M3).tolist(), scale.item()) == ([[448, -144, 15]], pytest.approx(448 / 3))
    for round_up, exponent, value in ((True, 1, 512), (False, 0, 448)):
        data, exponents = quantize_blocks(torch.tensor([[500.0]]), E4M3, round_up)
        assert (exponents - 127, dequantize(Quantized(data, exponents, E4M3))) == (exponent, value)
    for amax, scale in ((0, 1), (math.inf, 1), (math.nan, 1), (1e-38, torch.finfo().max)):
        assert CurrentScaling(E4M3).quantize(torch.tensor([[amax]]).float()).scale == scale
