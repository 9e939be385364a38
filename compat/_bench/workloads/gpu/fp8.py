"""A linear layer under each FP8 recipe, and the ops that it is made of."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from compat._base.torch_private import scaled_matmul
from compat._bench.cases import Options, Plan
from compat._bench.workloads.gpu._inputs import learning, normal, size
from compat._bench.workloads.gpu._jobs import Job, Way, compiled, plain, plans
from compat._bench.workloads.gpu.transformer import TOKENS
from compat._bench.workloads.transformer import HIDDEN
from compat._ops.fp8.quantize import E4M3, Quantized

_MATRIX = f"{TOKENS:,} by {HIDDEN:,}"
_LARGEST = torch.finfo(E4M3).max


class _Linear(nn.Module):
    def __init__(self, recipe: str, engine: Any) -> None:
        super().__init__()
        recipes = import_module(engine.__name__.replace(".pytorch", ".common.recipe"))
        self.layer = engine.Linear(size(HIDDEN), size(HIDDEN), bias=False)
        self.fp8 = partial(engine.fp8_autocast, fp8_recipe=getattr(recipes, recipe)())

    def forward(self, x: Tensor) -> Any:
        with self.fp8():
            return self.layer(x)


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for the linear layers, and then for the FP8 ops."""
    return plans([*_layers(), *_ops()])


def _layers() -> Iterator[Job]:
    in_bfloat16 = Way("torch.nn", lambda nn: nn.Linear(size(HIDDEN), size(HIDDEN), bias=False))
    for recipe in (
        "DelayedScaling",
        "Float8CurrentScaling",
        "Float8BlockScaling",
        "MXFP8BlockScaling",
    ):
        layer = partial(_Linear, recipe)
        yield Job(
            f"Linear under {recipe}, {_MATRIX} to {HIDDEN:,}",
            lambda: [learning(TOKENS, HIDDEN, dtype=torch.bfloat16)],
            Way("compat.transformer_engine.pytorch", layer),
            {
                "Transformer Engine": Way("transformer_engine.pytorch", layer),
                "torch in bfloat16": in_bfloat16,
            },
            trains=True,
        )


def _ops() -> Iterator[Job]:
    def ours(name: str) -> Way:
        return Way("compat._ops.fp8.quantize", attrgetter(name))

    yield Job(
        f"FP8 amax, {_MATRIX}",
        lambda: [_values()],
        ours("amax"),
        {"torch": plain(partial(torch.linalg.vector_norm, ord=torch.inf, dtype=torch.float32))},
    )
    yield Job(
        f"FP8 quantize, {_MATRIX}",
        lambda: (_values(), _scale(), E4M3),
        ours("quantize"),
        {"plain torch": plain(_quantize), "torch.compile": compiled(_quantize)},
    )
    yield Job(
        f"MXFP8 quantize, {_MATRIX}",
        lambda: (_values(), E4M3, True),
        ours("quantize_blocks"),
        compiles=True,
    )
    yield Job(
        f"FP8 quantize by tiles, {_MATRIX}",
        lambda: (_values(), E4M3, False, True, 0.0),
        Way("compat._ops.fp8.tile_quantize", attrgetter("quantize_tiles")),
        compiles=True,
    )
    yield Job(
        f"FP8 cast with its transpose, {_MATRIX}",
        lambda: (_values(), _scale(), E4M3, False, True),
        Way("compat._ops.fp8.cast", attrgetter("cast")),
        compiles=True,
    )
    yield Job(
        f"FP8 dequantize, {_MATRIX}",
        lambda: [_quantized(TOKENS)],
        ours("dequantize"),
        {"plain torch": plain(lambda x: x.data.view(x.format).float() / x.scale)},
    )
    yield Job(
        f"FP8 matmul, {_MATRIX} to {HIDDEN:,}",
        lambda: (_quantized(TOKENS), _quantized(HIDDEN), None, torch.bfloat16),
        Way("compat._ops.fp8.matmul", attrgetter("matmul")),
        {"torch": plain(_scaled_mm)},
    )


def _values(rows: int = TOKENS) -> Tensor:
    return normal(rows, HIDDEN, dtype=torch.bfloat16)


def _scale() -> Tensor:
    return normal().fill_(64)


def _quantized(rows: int) -> Quantized:
    return Quantized(_quantize(_values(rows), _scale(), E4M3)[0], _scale(), E4M3)


def _quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    data = (x.float() * scale).clamp(-_LARGEST, _LARGEST).to(fp8)
    return data.view(torch.uint8), x.abs().max().float()


def _scaled_mm(a: Quantized, b: Quantized, bias: None, dtype: torch.dtype) -> Tensor:
    operands = a.data.view(a.format), b.data.view(b.format).T
    scales = a.scale.reciprocal(), b.scale.reciprocal()
    return scaled_matmul(*operands, *scales, bias=bias, out_dtype=dtype)
