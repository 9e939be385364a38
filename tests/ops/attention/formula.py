"""Attention in float64, one sequence and one head at a time, and seeded calls to hold to it."""

import math
import random
from itertools import accumulate

import torch


def _spans(x, starts, used):
    """Each sequence's index into a tensor of `[batch, tokens, ...]` or `[tokens, ...]`."""
    if starts is None:
        lengths = [x.shape[1]] * len(x) if used is None else list(map(int, used))
        return [(row, slice(0, length)) for row, length in enumerate(lengths)]
    lengths = (starts.diff() if used is None else used).tolist()
    return [(slice(s, s + n),) for s, n in zip(starts.tolist(), lengths, strict=False)]


def _entry(table, sequence, head, queries, keys):
    table = table[(None,) * (4 - table.dim())]
    table = table[sequence % len(table), head % table.shape[1]]
    return table[:queries, :keys].expand(queries, keys)


def attention_by_formula(
    q,
    k,
    v,
    scale=None,
    causal=False,
    window=(-1, -1),
    bottom_right=True,
    cu_seqlens_q=None,
    cu_seqlens_k=None,
    seqused_q=None,
    seqused_k=None,
    bias=None,
    mask=None,
    alibi_slopes=None,
    softcap=0,
    sinks=None,
):
    """The output and the log-sum-exp. The inputs are small, so nothing guards against overflow."""
    heads = q.shape[-2]
    out = torch.zeros(*q.shape[:-1], v.shape[-1], dtype=torch.float64)
    totals = torch.zeros(q.shape[:-1], dtype=torch.float64)
    pairs = zip(_spans(q, cu_seqlens_q, seqused_q), _spans(k, cu_seqlens_k, seqused_k), strict=True)
    for sequence, (rows, columns) in enumerate(pairs):
        queries, keys = len(q[rows]), len(k[columns])
        i, j = torch.arange(queries)[:, None], torch.arange(keys)
        i = i + keys - queries if bottom_right else i
        seen = torch.ones(queries, keys, dtype=torch.bool)
        if causal:
            seen &= j <= i
        if window[0] >= 0:
            seen &= j >= i - window[0]
        if window[1] >= 0:
            seen &= j <= i + window[1]
        for head in range(heads):
            key_head = head * k.shape[-2] // heads
            scores = q[rows][:, head] @ k[columns][:, key_head].T
            scores = scores * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
            if softcap:
                scores = softcap * torch.tanh(scores / softcap)
            if alibi_slopes is not None:
                slopes = alibi_slopes if alibi_slopes.dim() == 1 else alibi_slopes[sequence]
                scores = scores - slopes[head] * (i - j).abs()
            if bias is not None:
                scores = scores + _entry(bias, sequence, head, queries, keys)
            weights = scores.exp() * seen
            if mask is not None:
                weights = weights * _entry(mask, sequence, head, queries, keys)
            out[rows][:, head] = weights @ v[columns][:, key_head]
            totals[rows][:, head] = weights.sum(1)
    if sinks is not None:
        totals = totals + sinks.exp()
    safe = torch.where(totals > 0, totals, 1)
    return out / safe[..., None], torch.where(totals > 0, safe.log(), -math.inf).mT


OPTIONS = (
    "packed",
    "padded",
    "grouped",
    "value_depth",
    "scale",
    "causal",
    "top_left",
    "window",
    "bias",
    "fixed_bias",
    "mask",
    "alibi",
    "fixed_alibi",
    "softcap",
    "sinks",
    "lse",
)


def seeded_options(seed, among=OPTIONS):
    chooser = random.Random(seed)
    return {option for option in among if chooser.random() < 0.3}


def draw_call(options, seed, dtype=torch.float32):
    """Keyword arguments with these options, unequal lengths, and some empty sequences."""
    chooser, generator = random.Random(seed), torch.Generator().manual_seed(seed)

    def normal(*shape, dtype=dtype, learns=True):
        return torch.randn(shape, generator=generator).to(dtype).requires_grad_(learns)

    def table_shape():
        sizes = count, heads, max(slots["q"]), max(slots["k"])
        return [size if chooser.random() < 0.6 else 1 for size in sizes][chooser.randrange(2) :]

    count, depth = chooser.choice([1, 3, 5]), chooser.choice([5, 8, 16])
    heads, key_heads = chooser.choice([(6, 2), (3, 1)]) if "grouped" in options else (2, 2)
    call, slots, rows = {}, {}, {}
    for side in "qk":
        if "packed" in options:
            slots[side] = [chooser.randint(2, 40), *chooser.choices([0, 1, 7, 7, 19], k=count - 1)]
            call[f"cu_seqlens_{side}"] = torch.tensor([0, *accumulate(slots[side])]).int()
            rows[side] = (sum(slots[side]),)
        else:
            slots[side] = [chooser.randint(1, 40)] * count
            rows[side] = count, slots[side][0]
        if "padded" in options:
            used = [chooser.choice([slot, chooser.randint(0, slot)]) for slot in slots[side]]
            call[f"seqused_{side}"] = torch.tensor(used).int()
    value_depth = depth + chooser.choice([-3, 8]) if "value_depth" in options else depth
    call["q"] = normal(*rows["q"], heads, depth)
    call["k"] = normal(*rows["k"], key_heads, depth)
    call["v"] = normal(*rows["k"], key_heads, value_depth)
    if "scale" in options:
        call["scale"] = chooser.choice([0.1, 0.6, -0.3])
    if "causal" in options or options == {"top_left"}:
        call["causal"] = True
    if "top_left" in options:
        call["bottom_right"] = False
    if "window" in options:
        call["window"] = chooser.choice([(0, 0), (3, -1), (-1, 2), (5, 1), (2, 9), (99, 99)])
    if options & {"bias", "fixed_bias"}:
        call["bias"] = normal(*table_shape(), learns="bias" in options)
    if "mask" in options:
        call["mask"] = normal(*table_shape(), learns=False) > -0.7
    if options & {"alibi", "fixed_alibi"}:
        shape = chooser.choice([(heads,), (count, heads)])
        slopes = normal(*shape, dtype=torch.float32, learns=False).abs() / 8
        call["alibi_slopes"] = slopes.requires_grad_("alibi" in options)
    if "softcap" in options:
        call["softcap"] = chooser.choice([0.7, 3.0])
    if "sinks" in options:
        call["sinks"] = normal(heads, dtype=torch.float32)
    return call


def results_of(function, call, with_lse):
    """The outputs and all gradients, by name, on the CPU and in float64."""
    out, lse = function(**call)
    results = {"out": out, "lse": lse} if with_lse else {"out": out}
    generator = torch.Generator().manual_seed(0)
    incoming = [torch.randint(-4, 5, x.shape, generator=generator).to(x) for x in results.values()]
    learnt = {name: x for name, x in call.items() if getattr(x, "requires_grad", False)}
    grads = torch.autograd.grad(
        [*results.values()], [*learnt.values()], incoming, materialize_grads=True
    )
    results |= {f"the gradient of {name}": grad for name, grad in zip(learnt, grads, strict=True)}
    return {name: x.detach().cpu().double() for name, x in results.items()}


def moved(call, move):
    def leaf(x):
        return move(x.detach()).requires_grad_(x.requires_grad)

    return {name: leaf(x) if isinstance(x, torch.Tensor) else x for name, x in call.items()}


def widened(call):
    return moved(call, lambda x: x.double() if x.is_floating_point() else x)


def assert_matches_formula(attention, call, with_lse, share, device="cpu"):
    """Each result may be off by `share` of its largest value, or of 1 if that is larger."""
    placed = moved(call, lambda x: x.to(device))
    actual = results_of(lambda **given: attention(**given, with_lse=with_lse), placed, with_lse)
    for name, expected in results_of(attention_by_formula, widened(call), with_lse).items():
        largest = float(expected.nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
        torch.testing.assert_close(
            actual[name],
            expected,
            rtol=0,
            atol=share * max(largest, 1),
            msg=lambda text, name=name: f"{name}: {text}",
        )


def assert_dropout_is_right(attention, device, dtype, share, **options):
    """With the identity as values, the result is the weights, and shows which were dropped."""
    chance, keys = 0.3, 32
    shapes = {"q": (3, 40, 4, keys), "k": (3, keys, 2, keys)}
    call = {name: (torch.randn(shape) / 2).to(dtype) for name, shape in shapes.items()}
    call["v"] = torch.eye(keys, dtype=dtype)[None, :, None].repeat(3, 1, 2, 1)
    call = {name: x.requires_grad_() for name, x in call.items()}

    def run(**given):
        return attention(**given, **options, dropout=chance, with_lse=True)

    placed = moved(call, lambda x: x.to(device))
    actual = results_of(run, placed, True)
    kept = actual["out"] != 0
    assert not torch.equal(run(**placed)[0].cpu() != 0, kept)

    def by_formula(q, k, v):
        weights, lse = attention_by_formula(q, k, v.detach(), **options)
        values = v.repeat_interleave(2, 2)
        return torch.einsum("bqhk,bkhd->bqhd", weights * kept / (1 - chance), values), lse

    torch.testing.assert_close(
        actual, results_of(by_formula, widened(call), True), rtol=0, atol=20 * share
    )
    seen = attention_by_formula(**widened(call), **options)[0] > 0
    assert abs(float(kept[seen].double().mean()) - (1 - chance)) < 0.025
    for axis in range(4):  # No sequence, query, head or key repeats another's draws.
        both = seen & seen.roll(1, axis)
        agreement = float((kept == kept.roll(1, axis))[both].double().mean())
        assert abs(agreement - (chance**2 + (1 - chance) ** 2)) < 0.03
