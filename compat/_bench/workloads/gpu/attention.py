"""Dot-product attention in bfloat16: a language model's, a point transformer's and a ring's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from compat._bench.cases import Options, Plan
from compat._bench.workloads.gpu._inputs import integers, learning, normal, size
from compat._bench.workloads.gpu._jobs import Function, Inputs, Job, Way, plain, plans

TOKENS, HEADS, DEPTH, WINDOW = 8192, 32, 128, 1024
SEQUENCES, LONGEST = 256, 512


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for causal, windowed, packed and cached attention, and a ring's step."""
    return plans(_jobs())


def _jobs() -> Iterator[Job]:
    long = f"{TOKENS:,} tokens, {HEADS} heads of {DEPTH}"
    torchs = {"torch": plain(_causal_by_torch)}
    yield _job(f"Causal attention, {long}", _long, "flash_attn_func", torchs, causal=True)
    title = f"Attention in a window of {WINDOW:,}, {long}"
    torchs = {"torch": plain(_masked_by_torch, _with_a_window)}
    yield _job(title, _long, "flash_attn_func", torchs, causal=True, window_size=(WINDOW, 0))
    title = f"Packed attention, {SEQUENCES} sequences of up to {LONGEST} tokens, 8 heads of 64"
    yield _job(title, _packed, "flash_attn_varlen_func", {})
    torchs = {"torch": plain(_masked_by_torch, _with_filled_slots)}
    yield _job(f"Decoding 16 sequences, {long}", _cached, "flash_attn_with_kvcache", torchs, False)
    yield _job(f"A ring's backward step, {long}", _ring_step, "_flash_attn_backward", {}, False)


def _job(
    title: str,
    inputs: Inputs,
    name: str,
    peers: dict[str, Way],
    trains: bool = True,
    **options: Any,
) -> Job:
    def pick(interface: Any) -> Function:
        return partial(getattr(interface, name), **options)

    module = "flash_attn.flash_attn_interface"
    peers = {"flash_attn": Way(module, pick), **peers}
    return Job(f"{title}, bfloat16", inputs, Way(f"compat.{module}", pick), peers, trains)


def _long() -> list[Tensor]:
    return [learning(1, TOKENS, HEADS, DEPTH, dtype=torch.bfloat16) for _ in "qkv"]


def _causal_by_torch(*inputs: Tensor) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in inputs)
    return scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def _masked_by_torch(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)


def _with_a_window(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    return [q, k, v, q.new_ones(q.shape[1], k.shape[1], dtype=torch.bool).tril().triu(-WINDOW)]


def _with_filled_slots(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> list[Tensor]:
    slots, lengths = torch.arange(k.shape[1], device=k.device), others[-1]
    return [q, k, v, slots < lengths.view(-1, 1, 1, 1)]


def _packed() -> list[Any]:
    lengths = integers(LONGEST, SEQUENCES) + 1
    starts, longest = pad(lengths.cumsum(0), (1, 0)).int(), size(LONGEST)
    shape = int(starts[-1]), size(8), size(64)
    inputs = [torch.randn(shape, dtype=torch.bfloat16, device=starts.device) for _ in "qkv"]
    return [*[x.requires_grad_() for x in inputs], starts, starts, longest, longest]


def _cached() -> list[Any]:
    q = normal(16, 1, HEADS, DEPTH, dtype=torch.bfloat16)
    caches = [normal(16, TOKENS, HEADS, DEPTH, dtype=torch.bfloat16) for _ in "kv"]
    new_keys_and_rotary = [None] * 4
    return [q, *caches, *new_keys_and_rotary, integers(TOKENS, 16) + 1]


def _ring_step() -> list[Any]:
    grad, q, k, v, out, *buffers = (
        normal(1, TOKENS, HEADS, DEPTH, dtype=torch.bfloat16) for _ in range(8)
    )
    lse = normal(1, HEADS, TOKENS).abs() + 10
    dropout, causal, window, cap, slopes, deterministic = 0.0, False, (-1, -1), 0.0, None, False
    settings = dropout, DEPTH**-0.5, causal, *window, cap, slopes, deterministic
    return [grad, q, k, v, out, lse, *buffers, *settings]
