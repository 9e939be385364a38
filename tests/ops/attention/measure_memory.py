"""Prints the memory that attention takes to train on one long head, with each kind of option.

python measure_memory.py BACKEND [OPTION ...]
"""

import sys

import torch
from torch.profiler import ProfilerActivity, profile

import compat
from compat._ops.attention.dot_product import attention


def options_for(tokens):
    starts = torch.tensor([0, tokens // 16, tokens // 4, tokens])
    return {
        "plain": {},
        "causal": {"causal": True},
        "window": {"window": (256, 0)},
        "softcap": {"softcap": 30.0},
        "dropout": {"dropout": 0.1, "causal": True},
        "alibi": {"alibi_slopes": torch.tensor([0.01]), "causal": True},
        "packed": {"cu_seqlens_q": starts, "cu_seqlens_k": starts},
    }


def peak_mib(tokens, depth, options):
    """The most that torch's allocator held at once, over the inputs, in forward and backward."""
    shape = (tokens,) if "cu_seqlens_q" in options else (1, tokens)
    inputs = [torch.randn(*shape, 1, depth, requires_grad=True) for _ in "qkv"]
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as seen:
        out, _ = attention(*inputs, **options)
        out.backward(out.detach())
    events = [event for event in seen.profiler.kineto_results.events() if event.nbytes()]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return float(torch.tensor(changes).cumsum(0).max()) / 2**20


if __name__ == "__main__":
    _, backend, *chosen = sys.argv
    with compat.use_backend(backend):
        for name, options in options_for(32768).items():
            if name in chosen or not chosen:
                print(f"{name}: {peak_mib(32768, 64, options):.0f} MiB", flush=True)
