"""The norms, activations and rotary embedding, in bfloat16 at the sizes of Llama 2 7B."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compat._bench.cases import Options, Plan
from compat._bench.workloads.gpu._inputs import learning, normal, size
from compat._bench.workloads.gpu._jobs import Job, Way, compiled, plain, plans
from compat._bench.workloads.transformer import (
    EPS,
    FEED_FORWARD,
    HEADS,
    HIDDEN,
    eager_rotary,
    eager_swiglu,
)

TOKENS, _FEW_TOKENS = 8192, 16

_LIGER = "liger_kernel.transformers"


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for the norms, the activations and the rotary embedding."""
    return plans(_jobs())


def _jobs() -> Iterator[Job]:
    # With few tokens, as in decoding, the time is that of the call itself.
    for tokens in (TOKENS, _FEW_TOKENS):
        yield _rms_norm(tokens)
        yield _swiglu(tokens)
        yield _rotary(tokens)
    yield _engine_job(
        "LayerNorm",
        lambda ops: ops.LayerNorm(size(HIDDEN), eps=EPS),
        TOKENS,
        HIDDEN,
        {
            "torch": Way("torch.nn", lambda nn: nn.LayerNorm(size(HIDDEN), EPS)),
            "Liger-Kernel": Way(_LIGER, lambda liger: liger.LigerLayerNorm(size(HIDDEN), EPS)),
        },
    )
    peers = {"torch": Way("torch.nn", lambda nn: nn.GELU("tanh"))}
    yield _engine_job("GELU", lambda ops: ops.GELU(), TOKENS, 4 * HIDDEN, peers)
    yield _weight_gradient()


def _weight_gradient() -> Job:
    def inputs() -> tuple[Any, ...]:
        grad, x = (normal(TOKENS, HIDDEN, dtype=torch.bfloat16) for _ in range(2))
        return grad, x, normal(HIDDEN, HIDDEN), False, True

    def in_float32(grad: Tensor, x: Tensor, total: Tensor, *_: bool) -> Tensor:
        return total.addmm_(grad.T.float(), x.float())

    return Job(
        f"a weight's gradient into main_grad, {TOKENS:,} tokens of {HIDDEN:,}, bfloat16",
        inputs,
        Way("compat._ops.transformer.weight_gradient", attrgetter("weight_gradient")),
        {"torch in float32": plain(in_float32)},
    )


def _engine_job(
    name: str, layer: Callable[[Any], Any], tokens: int, width: int, peers: dict[str, Way]
) -> Job:
    return Job(
        f"{name}, {tokens:,} tokens of {width:,}, bfloat16",
        lambda: [learning(1, tokens, width, dtype=torch.bfloat16)],
        Way("compat.transformer_engine.pytorch.ops", layer),
        {"Transformer Engine": Way("transformer_engine.pytorch.ops", layer), **peers},
        trains=tokens == TOKENS,
    )


def _rms_norm(tokens: int) -> Job:
    def with_gamma(x: Tensor) -> tuple[Any, ...]:
        return x, x.shape[-1:], x.new_ones(x.shape[-1], requires_grad=True), EPS

    peers = {
        "torch": Way("torch.nn", lambda nn: nn.RMSNorm(size(HIDDEN), EPS)),
        "torch.compile": compiled(_eager_rms_norm, with_gamma),
        "Liger-Kernel": Way(_LIGER, lambda liger: liger.LigerRMSNorm(size(HIDDEN), EPS)),
    }
    return _engine_job(
        "RMSNorm", lambda ops: ops.RMSNorm(size(HIDDEN), eps=EPS), tokens, HIDDEN, peers
    )


def _eager_rms_norm(*inputs: Any) -> Tensor:
    return functional.rms_norm(*inputs)


def _swiglu(tokens: int) -> Job:
    peers = {
        "plain torch": plain(eager_swiglu),
        "torch.compile": compiled(eager_swiglu),
        "Liger-Kernel": Way(
            f"{_LIGER}.functional",
            attrgetter("liger_swiglu"),
            partial(torch.chunk, chunks=2, dim=2),
        ),
    }
    return _engine_job("SwiGLU", lambda ops: ops.SwiGLU(), tokens, 2 * FEED_FORWARD, peers)


def _rotary(tokens: int) -> Job:
    def inputs() -> tuple[Tensor, ...]:
        shape = 1, tokens, HEADS, HIDDEN // HEADS
        q, k = (learning(*shape, dtype=torch.bfloat16).transpose(1, 2) for _ in range(2))
        angles = normal(1, tokens, q.shape[3] // 2, dtype=torch.bfloat16).repeat(1, 1, 2)
        return q, k, angles.cos(), angles.sin()

    return Job(
        f"Rotary embedding of q and k, {tokens:,} tokens of {HEADS} heads, bfloat16",
        inputs,
        Way("compat.rotary", attrgetter("apply_rotary_pos_emb")),
        {
            "plain torch": plain(_rotate_both),
            "torch.compile": compiled(_rotate_both),
            "Liger-Kernel": Way(f"{_LIGER}.functional", attrgetter("liger_rope")),
        },
        trains=tokens == TOKENS,
    )


def _rotate_both(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    tables = cos[:, None], sin[:, None]
    return eager_rotary(q, *tables), eager_rotary(k, *tables)
