"""Dot-product attention against torch's own function: plain, packed, and in a window."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

import compat
from compat._bench.cases import Contest, Options, Plan, Run
from compat.flash_attn import flash_attn_func, flash_attn_varlen_func

HEADS, DEPTH = 8, 64
BATCH, TOKENS = 2, 2048
SEQUENCES, SHORTEST, LONGEST = 256, 32, 512
WINDOW, LONG_TOKENS = 256, 8192
PEER = "scaled_dot_product_attention"

# A function of q, k and v, and the sizes of their axes before the heads.
_Entrant = tuple[Callable[..., Tensor], Sequence[int]]


def bench(options: Options) -> Iterator[Plan]:
    """Yield each job's contest, in inference and in training."""
    jobs: dict[str, Callable[[], tuple[_Entrant, _Entrant]]] = {
        f"{BATCH} sequences of {TOKENS:,} tokens": partial(_plain, causal=False),
        f"{BATCH} causal sequences of {TOKENS:,} tokens": partial(_plain, causal=True),
        f"{SEQUENCES} packed sequences of {SHORTEST} to {LONGEST} tokens": _packed,
        f"{WINDOW} keys on each side in {LONG_TOKENS:,} tokens": _windowed,
    }
    for name, job in jobs.items():
        for train in (False, True):
            passes = "forward and backward" if train else "forward"
            title = f"Attention, {name}, {HEADS} heads of {DEPTH}, {passes}"
            yield Plan(title, partial(_contest, title, job, train))


def _contest(title: str, job: Callable[[], tuple[_Entrant, _Entrant]], train: bool) -> Contest:
    ours, theirs = (_step(*entrant, train) for entrant in job())
    return Contest(title, ours, {PEER: theirs})


def _step(function: Callable[..., Tensor], sizes: Sequence[int], train: bool) -> Run:
    device, generator = compat.device(), torch.Generator().manual_seed(0)
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    drawn = (torch.randn(*sizes, HEADS, DEPTH, generator=generator) for _ in "qkv")
    inputs = [x.to(device, dtype).requires_grad_(train) for x in drawn]

    def step() -> None:
        out = function(*inputs)
        if train:
            torch.autograd.grad(out, inputs, out.detach())

    return step


def _torchs(*inputs: Tensor, **options: Any) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in inputs)
    return scaled_dot_product_attention(q, k, v, **options)


def _plain(causal: bool) -> tuple[_Entrant, _Entrant]:
    sizes = BATCH, TOKENS
    ours = partial(flash_attn_func, causal=causal)
    return (ours, sizes), (partial(_torchs, is_causal=causal), sizes)


def _packed() -> tuple[_Entrant, _Entrant]:
    """The peer's tensors are padded, and its mask is made, before the timing."""
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(SHORTEST, LONGEST + 1, (SEQUENCES,), generator=generator)
    longest = int(lengths.max())
    starts = pad(lengths.cumsum(0), (1, 0)).to(compat.device(), torch.int32)
    in_use = (torch.arange(longest) < lengths[:, None, None, None]).to(compat.device())
    most: dict[str, Any] = {"max_seqlen_q": longest, "max_seqlen_k": longest}
    ours = partial(flash_attn_varlen_func, cu_seqlens_q=starts, cu_seqlens_k=starts, **most)
    return (ours, [int(lengths.sum())]), (partial(_torchs, attn_mask=in_use), [SEQUENCES, longest])


def _windowed() -> tuple[_Entrant, _Entrant]:
    everything = torch.ones(LONG_TOKENS, LONG_TOKENS, dtype=torch.bool, device=compat.device())
    band, sizes = everything.tril(WINDOW).triu(-WINDOW), (1, LONG_TOKENS)
    ours = partial(flash_attn_func, window_size=(WINDOW, WINDOW))
    return (ours, sizes), (partial(_torchs, attn_mask=band), sizes)
