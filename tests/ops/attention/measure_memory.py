"""Prints the memory that attention takes to train on one long head, with each kind of option.

python measure_memory.py BACKEND [OPTION ...]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from resource import RUSAGE_SELF, getrusage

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


def train(tokens, depth, options):
    shape = (tokens,) if "cu_seqlens_q" in options else (1, tokens)
    inputs = [torch.randn(*shape, 1, depth, requires_grad=True) for _ in "qkv"]
    out, _ = attention(*inputs, **options)
    out.backward(out.detach())


def peak_mib(tokens, depth, options):
    """The most that torch's allocator held at once."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as seen:
        train(tokens, depth, options)
    events = [event for event in seen.profiler.kineto_results.events() if event.nbytes()]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return float(torch.tensor(changes).cumsum(0).max()) / 2**20


def resident_mib(backend, name):
    """The rise in this process's peak, which also counts what malloc fails to reuse."""
    with compat.use_backend(backend):
        train(64, 64, options_for(64)[name])
        before = getrusage(RUSAGE_SELF).ru_maxrss
        train(32768, 64, options_for(32768)[name])
    return (getrusage(RUSAGE_SELF).ru_maxrss - before) // 1024


if __name__ == "__main__":
    _, backend, *chosen = sys.argv
    for name in chosen or options_for(0):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            print(f"{name}: {fresh.submit(resident_mib, backend, name).result()} MiB", flush=True)
