"""Attention as its definition states it, in float64, one sequence at a time."""

import math
from itertools import accumulate

import torch

close = torch.testing.assert_close


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def starts(lengths):
    return ints([0, *accumulate(lengths)])


def one(q, k, v, scale=None, causal=False, window=(-1, -1), cap=0, slopes=None, top_left=False):
    """The result `[queries, heads, depth]` and the log-sum-exp `[heads, queries]`."""
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * (scale or q.shape[2] ** -0.5)
    if cap:
        scores = cap * (scores / cap).tanh()
    places = torch.arange(len(q))[:, None] + (0 if top_left else len(k) - len(q))
    ahead = torch.arange(len(k)) - places
    if slopes is not None:
        scores = scores - slopes[:, None, None] * ahead.abs()
    left, right = (math.inf if side < 0 else side for side in window)
    weights = scores.exp() * ((ahead >= -left) & (ahead <= (0 if causal else right)))
    total = weights.sum(-1, keepdim=True)
    out = torch.einsum("hqk,khd->qhd", weights / total.clamp(min=1e-30), v)
    return out, total[..., 0].log()


def each(q, k, v, slopes=None, **options):
    """The results and the log-sum-exps of several sequences."""
    slopes = [None] * len(q) if slopes is None else slopes.expand(len(q), -1)
    found = [one(*qkv, slopes=row, **options) for *qkv, row in zip(q, k, v, slopes, strict=True)]
    return zip(*found, strict=True)


def batched(q, k, v, **options):
    return tuple(map(torch.stack, each(q, k, v, **options)))


def packed(q, k, v, query_lengths, key_lengths, **options):
    outs, lses = each(q.split(query_lengths), k.split(key_lengths), v.split(key_lengths), **options)
    return torch.cat(outs), torch.cat(lses, 1)


def rotated(x, cos, sin, positions, interleaved):
    """`x[tokens, heads, depth]` times each position's complex number."""
    pairs = cos.shape[1]
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turn = torch.complex(cos.double(), sin.double())[list(positions), None]
    product = torch.complex(x[..., first].double(), x[..., second].double()) * turn
    result = x.double().clone()
    result[..., first], result[..., second] = product.real, product.imag
    return result


def same_with_gradients(actual, expected, inputs):
    close(actual, expected)
    upstream = torch.randn_like(expected)
    close(*[torch.autograd.grad(each, inputs, upstream) for each in (actual, expected)])
