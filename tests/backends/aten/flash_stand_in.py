"""FlashAttention 2's kernels on a CPU, with the checks and the oddities of their source."""

import math
from concurrent.futures import ThreadPoolExecutor

import torch


def _check(tensors, starts):
    for x in tensors:
        assert x.dtype == tensors[0].dtype != torch.float32
        assert x.shape[-1] == tensors[0].shape[-1] <= 256
        assert x.stride(-1) == 1
        assert all(n % 8 == 0 for n in (x.shape[-1], x.storage_offset(), *x.stride()[:-1]))
        assert x.dim() == (4 if starts[0] is None else 3)
        assert x.numel()
    for table in starts:
        assert table is None or (table.dtype == torch.int32 and table.is_contiguous())


def _sequences(q, k, cu_q, cu_k, most_q, most_k, used_k):
    if cu_q is None:
        return [(row, row) for row in range(len(q))]
    keys = (cu_k.diff() if used_k is None else used_k).tolist()
    assert max(keys) <= most_k
    assert int(cu_q.diff().max()) <= most_q
    if most_q == 1 and q.shape[1] > k.shape[1]:  # It reshapes the queries to one a sequence.
        assert len(q) == len(keys)
    return [
        (slice(int(cu_q[n]), int(cu_q[n + 1])), slice(int(cu_k[n]), int(cu_k[n]) + length))
        for n, length in enumerate(keys)
    ]


def _scores(q, k, place, most_k, scale, causal, left, right, softcap, slopes):
    left, right = (-1 if side >= most_k else side for side in (left, right))
    right = 0 if causal else right
    causal = left < 0 and right == 0
    if (left < 0) != (right < 0):
        left, right = (most_k if side < 0 else side for side in (left, right))
    scores = scale * torch.einsum(
        "qhd,khd->hqk", q, k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    )
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    columns = torch.arange(len(k))
    distances = columns - torch.arange(len(q))[:, None] - len(k) + len(q)
    if slopes is not None:
        assert slopes.dtype == torch.float32
        assert slopes.is_contiguous()
        slopes = (slopes if slopes.dim() == 1 else slopes[place])[:, None, None]
        scores = scores + slopes * (columns if causal else -distances.abs())
    if right >= 0:
        scores = scores.masked_fill((distances > right) | (distances < -left), -math.inf)
    return scores


def _factors(shape, dropout, state, place):
    if not dropout:
        return 1
    generator = torch.Generator().manual_seed(int(state[0]) + place)
    return (torch.rand(shape, generator=generator) >= dropout) / (1 - dropout)


def _weighted(weights, v):
    return torch.einsum("hqk,khd->qhd", weights, v.repeat_interleave(len(weights) // v.shape[1], 1))


def forward(q, k, v, cu_q, cu_k, most_q, most_k, used_k, dropout, *scoring):
    """`scoring` is the scale, the causal flag, the window's sides, the cap and the slopes."""
    _check([q, k, v], [cu_q, cu_k, used_k])
    assert not (dropout and scoring[4])
    state = torch.randint(2**40, (2,)) if dropout else torch.empty(2, dtype=torch.int64)
    out, lse = torch.full_like(q, math.nan), torch.full(q.shape[:-1], math.nan)
    for place, (rows, keys) in enumerate(_sequences(q, k, cu_q, cu_k, most_q, most_k, used_k)):
        scores = _scores(q[rows].float(), k[keys].float(), place, most_k, *scoring)
        totals = scores.logsumexp(-1).nan_to_num(neginf=math.inf)
        weights = (scores - totals[..., None]).exp() * _factors(scores.shape, dropout, state, place)
        out[rows], lse[rows] = _weighted(weights, v[keys].float()).to(q.dtype), totals.T
    return out, lse.mT.contiguous(), state


def backward(grad, q, k, v, out, lse, cu_q, cu_k, most_q, most_k, dropout, state, *scoring):
    _check([grad, q, k, v, out], [cu_q, cu_k])
    assert lse.is_contiguous()
    assert (lse.mT.shape, lse.dtype) == (q.shape[:-1], torch.float32)
    grads = [torch.full_like(x, math.nan) for x in (q, k, v)]
    for place, (rows, keys) in enumerate(_sequences(q, k, cu_q, cu_k, most_q, most_k, None)):

        def objective(q, k, v, place=place, rows=rows):
            scores = _scores(q, k, place, most_k, *scoring)
            weights = (scores - lse.mT[rows].T[..., None]).exp()
            means = (grad[rows].float() * out[rows]).sum(-1)
            kept = weights * _factors(scores.shape, dropout, state, place)
            return (_weighted(kept, v) * grad[rows]).sum() - (weights.sum(-1).T * means).sum()

        found = gradients(objective, q[rows], k[keys], v[keys])
        for whole, places, part in zip(grads, (rows, keys, keys), found, strict=True):
            whole[places] = part.to(q.dtype)
    return grads


def gradients(objective, *inputs):
    """Inside an op, autograd's keys are off for this thread, but not for a new one."""

    def differentiate():
        leaves = [x.detach().float().requires_grad_() for x in inputs]
        return torch.autograd.grad(objective(*leaves), leaves)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(differentiate).result()
