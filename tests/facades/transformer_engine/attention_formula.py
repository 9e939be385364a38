"""Transformer Engine's attention in float64, for one sequence without padding."""

from itertools import accumulate

import torch


def bounds(lengths):
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)


def padding_mask(lengths, tokens):
    return (torch.arange(tokens) >= torch.tensor(lengths)[:, None])[:, None, None]


def laid_out(sequences, qkv_format, slots=None, filler=0.0):
    """Sequences `[tokens, ...]` in a format, each padded to its slot."""
    longest = max(map(len, sequences))
    slots = slots or [len(x) if qkv_format == "thd" else longest for x in sequences]
    padded = [
        torch.cat([x, x.new_full((slot - len(x), *x.shape[1:]), filler)])
        for x, slot in zip(sequences, slots, strict=True)
    ]
    return torch.cat(padded) if qkv_format == "thd" else torch.stack(padded, qkv_format.index("b"))


def scores_of(q, k, *, last_with_last=True, before=None, after=None, hidden=None, **terms):
    """`[heads, queries, keys]`. A query sees `before` keys before its place, and `after` after."""
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    ahead = torch.arange(len(k)) - torch.arange(len(q))[:, None]
    ahead = ahead - (len(k) - len(q)) * last_with_last
    scores = torch.einsum("ihd,jhd->hij", q, k) + terms.get("pre_bias", 0)
    scores = scores * terms.get("scale", q.shape[2] ** -0.5)
    if cap := terms.get("softcap"):
        scores = cap * torch.tanh(scores / cap)
    if "slopes" in terms:
        scores = scores - terms["slopes"][:, None, None] * ahead.abs()
    scores = scores + terms.get("post_bias", 0)
    unseen = torch.zeros_like(ahead, dtype=torch.bool) if hidden is None else hidden
    if before is not None:
        unseen = unseen | (ahead < -before)
    if after is not None:
        unseen = unseen | (ahead > after)
    return scores.masked_fill(unseen, -torch.inf)


def attend(q, k, v, offset=None, **settings):
    """`[queries, heads * depth]`. The scores are small, so nothing guards against overflow."""
    weights = scores_of(q, k, **settings).exp()
    total = weights.sum(2, keepdim=True) + (0 if offset is None else offset.exp()[:, None, None])
    weights = weights / torch.where(total > 0, total, 1)
    v = v.repeat_interleave(q.shape[1] // v.shape[1], 1)
    return torch.einsum("hij,jhd->ihd", weights, v).flatten(1)


def assert_same_with_gradients(actual, expected, leaves):
    incoming = torch.randn_like(expected)
    results = [
        [y, *torch.autograd.grad(y, leaves, incoming, retain_graph=True, materialize_grads=True)]
        for y in (actual, expected)
    ]
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


def randomised(module):
    for parameter in module.double().parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module
