"""Rotary embedding, norms, SwiGLU and FP8, at the sizes of Llama 2 7B."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import compat
from compat._bench.cases import Contest, Demonstration, Options, Run
from compat._ops.transformer.activation import activation
from compat._ops.transformer.norm import layer_norm, rms_norm
from compat._ops.transformer.rotary import rotary
from compat.transformer_engine import pytorch as te
from compat.transformer_engine.common import recipe

TOKENS, HIDDEN, HEADS, FEED_FORWARD, EPS = 2048, 4096, 32, 11008, 1e-5
PEERS: dict[str, Callable[[Any], Any]] = {
    "eager torch": lambda function: function,
    "torch.compile": partial(torch.compile, dynamic=False),
}


def demo(options: Options) -> Iterator[Demonstration]:
    """Yield a block of RMSNorm, rotary embedding and SwiGLU."""

    def prepare(device: torch.device, dtype: torch.dtype) -> Callable[[], Tensor]:
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(1024, 1, 512, generator=generator).to(device, dtype)
        weight = (torch.randn(1024, 512, generator=generator) / 512**0.5).to(device, dtype)
        angles = te.RotaryPositionEmbedding(64).to(device)(len(x))

        def block() -> Tensor:
            heads = rms_norm(x, x.new_ones(512), EPS, False).unflatten(2, (8, 64))
            turned = te.attention.apply_rotary_pos_emb(heads, angles).flatten(2)
            return activation(turned @ weight.T, "silu", True)

        return block

    yield Demonstration("RMSNorm, rotary embedding and SwiGLU, 1,024 tokens, float32", prepare)


def bench(options: Options) -> Iterator[Contest]:
    """Yield each op's contest against eager and compiled torch, and then the FP8 layers'."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(compat.device(), torch.bfloat16)

    x, gamma, depth = normal(TOKENS, HIDDEN), normal(HIDDEN), HIDDEN // HEADS
    tables = {name: normal(1, TOKENS, 1, depth) for name in ("cos", "sin")}
    yield _contest(
        f"Rotary embedding, {HEADS} heads of {depth}",
        partial(rotary, **tables, interleaved=False),
        partial(eager_rotary, **tables),
        x.view(1, TOKENS, HEADS, depth),
    )
    settings: dict[str, Any] = {"eps": EPS, "zero_centred": False}
    yield _contest(f"RMSNorm of {HIDDEN}", partial(rms_norm, **settings), _eager_rms, x, gamma)
    ours = partial(layer_norm, **settings)
    yield _contest(f"LayerNorm of {HIDDEN}", ours, _eager_layer_norm, x, gamma, normal(HIDDEN))
    ours = partial(activation, function="silu", gated=True)
    yield _contest(
        f"SwiGLU to {FEED_FORWARD}", ours, eager_swiglu, normal(TOKENS, 2 * FEED_FORWARD)
    )
    yield from _fp8_contests(x[:, : HIDDEN // 4].contiguous())


def _fp8_contests(x: Tensor) -> Iterator[Contest]:
    size = x.shape[1]
    layer = te.Linear(size, size, bias=False, params_dtype=x.dtype, device=x.device)
    weight = layer.get_parameter("weight")
    peers = {
        f"plain {str(dtype).removeprefix('torch.')}": make_step(
            functional.linear, [x.to(dtype), weight.to(dtype)]
        )
        for dtype in (torch.bfloat16, torch.float32)
    }
    for kind in (recipe.DelayedScaling, recipe.Float8CurrentScaling, recipe.MXFP8BlockScaling):
        forward = te.autocast(recipe=kind())(layer.forward)
        title = f"Linear {size} to {size} under {kind.__name__}, forward and backward"
        yield Contest(title, make_step(forward, [x], [weight]), peers, threads=1)


def _contest(
    title: str, ours: Callable[..., Tensor], eager: Callable[..., Tensor], *inputs: Tensor
) -> Contest:
    return Contest(
        f"{title}, {TOKENS:,} tokens, bfloat16, forward and backward",
        make_step(ours, inputs),
        {name: make_step(wrap(eager), inputs) for name, wrap in PEERS.items()},
        threads=1,
    )


def make_step(
    function: Callable[..., Any], inputs: Sequence[Tensor], parameters: Sequence[Tensor] = ()
) -> Run:
    """Return a run of `function`, with the gradients of its `inputs` and `parameters`."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]

    def step() -> None:
        result = function(*leaves)
        outputs = result if isinstance(result, tuple) else (result,)
        torch.autograd.grad(outputs, [*leaves, *parameters], [out.detach() for out in outputs])

    return step


def eager_rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply a rotary embedding in plain torch, with each pair's channels half a head apart."""
    a, b = x.chunk(2, -1)
    return x * cos + torch.cat([-b, a], -1) * sin


def _eager_rms(x: Tensor, gamma: Tensor) -> Tensor:
    return functional.rms_norm(x, gamma.shape, gamma, EPS)


def _eager_layer_norm(x: Tensor, gamma: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, gamma.shape, gamma, bias, EPS)


def eager_swiglu(x: Tensor) -> Tensor:
    """Return SwiGLU of the halves of the last axis, in plain torch."""
    a, b = x.chunk(2, -1)
    return functional.silu(a) * b
