"""One block of Llama 7B, on a sequence of 2,048 tokens."""

from typing import Any

import torch
from torch import Tensor

from compat._bench.models._inputs import normal, raw_normal, size
from compat._bench.models.layer import Layer
from compat._ops import fp8
from compat._ops.attention.dot_product import attention
from compat._ops.fp8.quantize import E4M3
from compat._ops.transformer.rotary import angle_table, inverse_frequencies, pair_up
from compat.dispatch import Draw

_TOKENS, _HEADS, _DEPTH, _HIDDEN = 2048, 32, 128, 11_008
_WIDTH = _HEADS * _DEPTH
_SCALE = 64.0  # It takes seven standard deviations to E4M3's largest value.


def _norm(draw: Draw) -> tuple[Any, ...]:
    return normal(draw, size(_TOKENS), _WIDTH), normal(draw, _WIDTH), 1e-6, False


def _rotary(draw: Draw) -> tuple[Any, ...]:
    angles = angle_table(inverse_frequencies(_DEPTH, 10_000), size(_TOKENS), 0, 1)
    angles = pair_up(angles, interleaved=False)[:, None, None]
    cos, sin = (draw.floats(each, torch.float32, False) for each in (angles.cos(), angles.sin()))
    return normal(draw, size(_TOKENS), 1, _HEADS, _DEPTH), cos, sin, False


def _attention(draw: Draw) -> tuple[Any, ...]:
    return tuple(normal(draw, 1, size(_TOKENS), _HEADS, _DEPTH) for _ in "qkv")


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    out: Tensor = attention(q, k, v, causal=True)[0]
    return out


def _swiglu(draw: Draw) -> tuple[Any, ...]:
    return normal(draw, size(_TOKENS), 2 * _HIDDEN), "silu", True


def _scale() -> Tensor:
    return torch.tensor(_SCALE, device="cpu")


def _quantize(draw: Draw) -> tuple[Any, ...]:
    return normal(draw, size(_TOKENS), _WIDTH).detach(), _scale(), E4M3


def _projection(draw: Draw) -> tuple[Any, ...]:
    x, weight = (raw_normal(draw, size(rows), _WIDTH) for rows in (_TOKENS, _WIDTH))
    data = [each.mul_(_SCALE).to(E4M3).view(torch.uint8) for each in (x, weight)]
    return *data, _scale(), draw.dtype


def _project(x: Tensor, weight: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    left, right = (fp8.Quantized(each, scale, E4M3) for each in (x, weight))
    return fp8.matmul(left, right, None, dtype)


LAYERS = {
    "norm": Layer("rms_norm", _norm),
    "rotary embedding": Layer("rotary", _rotary),
    "causal attention": Layer("attention", _attention, _attend),
    "SwiGLU": Layer("activation", _swiglu),
    "cast to FP8": Layer("fp8_quantize", _quantize),
    "FP8 projection": Layer("fp8_matmul", _projection, _project),
}
