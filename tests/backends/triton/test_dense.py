import math

import pytest
import torch

import compat
from compat._ops.attention.deformable import deformable_attention
from compat._ops.fp8.matmul import matmul
from compat._ops.fp8.quantize import E4M3, E5M2, Quantized, dequantize, quantize, quantize_blocks
from compat._ops.sde.step import sde_step
from compat._ops.transformer.norm import rms_norm
from compat._ops.transformer.rotary import rotary
from compat.backends.triton import _limits
from compat.backends.triton._probe import INTERPRETED

pytestmark = pytest.mark.only_backend("triton")


def learning(*shape):
    return torch.randn(shape, requires_grad=True)


def test_a_norm_over_rows_longer_than_a_tile(agrees):
    agrees(lambda x, gamma: rms_norm(x, gamma, 1e-5, False), learning(3, 9000), learning(9000))


def test_a_norm_without_eps_ignores_the_rows_past_its_last(agrees):
    agrees(lambda x, gamma: rms_norm(x, gamma, 0, False), learning(3, 10), learning(10))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("width", [0, 600])
def test_rotary_over_heads_longer_than_a_tile(agrees, interleaved, width):
    tables = torch.randn(2, 3, 1, width)
    agrees(lambda *args: rotary(*args, interleaved), learning(3, 2, 1200), *tables)


@pytest.mark.parametrize("size", [35, 4099])
def test_replay_gives_a_rows_bits_wherever_it_lies(device, size):
    x, v, noise = torch.randn(3, 3, size, device=device)
    x, v, (a, b, s) = x.half(), v.half(), torch.randn(3, 3, device=device)
    y, mean, error = sde_step(x, v, noise, a, b, s, torch.float16)
    for rows in ([2, 0, 1], [1]):
        _, same_mean, same_error = sde_step(x[rows], v[rows], y[rows], a[rows], b[rows], None, None)
        assert torch.equal(same_mean, mean[rows])
        assert torch.equal(same_error, error[rows])


def attention_inputs(device):
    value = torch.randn(1, 6, 1, 4, device=device, requires_grad=True)
    locations = torch.rand(1, 2, 1, 1, 3, 2, device=device, requires_grad=True)
    weights = torch.rand(1, 2, 1, 1, 3, device=device)
    return value, torch.tensor([[2, 3]], device=device), None, locations, weights


def test_wild_locations_add_nothing(device):
    value, shapes, _, locations, weights = attention_inputs(device)
    wild = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -3e38, 2.0**31], device=device)
    locations = wild.view(1, 2, 1, 1, 3, 1).expand_as(locations).requires_grad_()
    y = deformable_attention(value, shapes, None, locations, weights * math.inf)
    for tensor in (y, *torch.autograd.grad(y.sum(), (value, locations))):
        assert not tensor.any()


def test_atomics_are_declined_when_results_must_repeat(device, deterministic):
    value, *others = attention_inputs(device)
    with pytest.raises(compat.BackendError, match="atomics"):
        deformable_attention(value, *others)
    deformable_attention(value.detach(), *others).sum().backward()


def test_asking_for_determinism_after_the_forward_pass_raises(device, request):
    y = deformable_attention(*attention_inputs(device))
    request.getfixturevalue("deterministic")
    with pytest.raises(RuntimeError, match="atomics"):
        y.sum().backward()


@pytest.mark.parametrize("fp8", [E4M3, E5M2])
def test_fp8_of_every_float16_and_every_byte(agrees, fp8):
    values = torch.arange(-(2**15), 2**15).short().view(torch.float16).view(256, 256)
    agrees(lambda x, scale: quantize(x, scale, fp8), values, torch.tensor(1.0))
    agrees(lambda x: quantize_blocks(x, fp8, True), values[::4])
    for code in torch.arange(256).byte().view(2, 1, 128):
        agrees(lambda *args: dequantize(Quantized(*args, fp8)), code, torch.tensor(3.0))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(16, 32, 16), (1, 5, 19), (3, 0, 2)])
def test_the_fp8_product_meets_cublas_rules(backend, monkeypatch, dtype, rows, inner, columns):
    if not INTERPRETED:
        pytest.skip("a GPU checks them itself")
    scaled_mm, calls = torch._scaled_mm, []

    def checked(a, b, *scales, bias, out_dtype, use_fast_accum):
        assert not use_fast_accum
        assert (a.stride(), b.stride()) == ((a.shape[1], 1), (1, b.shape[0]))
        assert b.shape[0] % 16 == b.shape[1] % 16 == 0
        assert bias is None or bias.dtype == out_dtype != torch.float32
        calls.append(out_dtype)
        return scaled_mm(a, b, *scales, bias=bias, out_dtype=out_dtype)

    def ones(rows):
        data = torch.full((inner, rows), 2.0).to(E4M3).view(torch.uint8).T
        return Quantized(data, torch.tensor(2.0), E4M3)

    monkeypatch.setattr(torch, "_scaled_mm", checked)
    y = matmul(ones(rows), ones(columns), torch.ones(columns), dtype)
    assert calls == [dtype]
    torch.testing.assert_close(y, torch.full((rows, columns), inner + 1, dtype=dtype))


def test_float64_is_declined(device):
    x = torch.ones(2, 4, dtype=torch.float64, device=device)
    with pytest.raises(compat.BackendError, match="float64"):
        rms_norm(x, x[0], 0.1, False)


def test_an_old_gpu_is_declined(backend, monkeypatch):
    class OnAGpu:
        is_cuda = True

        def get_device(self):
            return 0

    monkeypatch.setattr(_limits, "_capability", lambda _: (8, 6))
    assert list(_limits.old_gpu(OnAGpu())) == []
    assert list(_limits.old_gpu(OnAGpu(), (8, 9))) == ["it needs compute capability 8.9, not 8.6"]
