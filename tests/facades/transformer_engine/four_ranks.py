"""What each of four gloo processes checks: `python four_ranks.py RANK STORE_FILE`.

Each rank's results are compared with its share of a formula's, or a layer's, on whole sequences.
"""

import sys
from datetime import timedelta
from functools import partial
from itertools import accumulate

import pytest
import torch
import torch.distributed as dist
from attention_formula import attend, bounds, laid_out, randomised, scores_of
from torch.nn.functional import cross_entropy

import compat.transformer_engine.pytorch as te
from compat.flash_attn.ops.triton.cross_entropy import cross_entropy_loss
from compat.transformer_engine.pytorch.attention.dot_product_attention import context_parallel

RANK = int(sys.argv[1])
UNBALANCED = te.CPLoadBalancingStrategy.NO_LOAD_BALANCE
assert_close = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-9)
draw = partial(torch.randn, dtype=torch.float64)


def own_rows(slots, size, rank, strategy=None):
    if strategy is UNBALANCED:
        return torch.arange(sum(slots)).view(size, -1)[rank]
    starts = [0, *accumulate(slots)]
    chunks = [
        torch.arange(start, start + slot).view(2 * size, slot // (2 * size))[[rank, -1 - rank]]
        for start, slot in zip(starts, slots, strict=False)
    ]
    return torch.cat([each.flatten() for each in chunks])


def compare(way, qkv_format, slots, lengths=None, keys=None, strategy=None, **options):
    """Check the output, the largest scores and every gradient of one call."""
    kind, group, everyone = way
    size, rank = dist.get_world_size(everyone), dist.get_rank(everyone)
    lengths = lengths or slots
    key_slots, key_lengths = (keys, keys) if keys else (slots, lengths)
    causal, window = options.get("causal", True), options.get("window")
    sinks, bias, slopes = (options.get(name) for name in ("sinks", "bias", "slopes"))
    heads, groups = 2 * size, size
    padding = "padding_" * (qkv_format == "thd")
    layer = te.DotProductAttention(
        heads,
        (3, 2),
        groups,
        qkv_format=qkv_format,
        attn_mask_type=f"{padding}causal" if causal else padding[:-1] or "no_mask",
        window_size=window,
        softcap=options.get("softcap", 0.0),
        softmax_type="learnable" if sinks else "vanilla",
        return_max_logit=True,
    )
    randomised(layer).set_context_parallel_group(group, None, None, kind, *filter(None, [strategy]))

    qs = [draw(n, heads, 3).requires_grad_() for n in lengths]
    ks, vs = ([draw(n, groups, depth).requires_grad_() for n in key_lengths] for depth in (3, 2))
    before, after = window or (None, None)
    terms = {"before": before, "after": 0 if causal else after, "softcap": layer.softcap}
    call, shared = {}, list(layer.parameters())
    sequences = slice(None if qkv_format == "thd" else 1)
    of_queries = own_rows(slots[sequences], size, rank, strategy)
    of_keys = own_rows(key_slots[sequences], size, rank, strategy)
    if bias:
        terms["post_bias"] = draw(heads, slots[0], key_slots[0]).requires_grad_()
        shared.append(terms["post_bias"])
        call["core_attention_bias_type"] = "post_scale_bias"
        call["core_attention_bias"] = terms["post_bias"][None, :, of_queries]
    if slopes:
        terms["slopes"] = call["alibi_slopes"] = draw(heads).abs()
        call["core_attention_bias_type"] = "alibi"
    if qkv_format == "thd":
        call.update(cu_seqlens_q=bounds(lengths), cu_seqlens_q_padded=bounds(slots))
        call.update(cu_seqlens_kv=bounds(key_lengths), cu_seqlens_kv_padded=bounds(key_slots))

    axis = int(qkv_format == "bshd")
    outs = [attend(*x, layer.softmax_offset, **terms) for x in zip(qs, ks, vs, strict=True)]
    expected = laid_out(outs, qkv_format, slots)
    incoming, leaves = torch.randn_like(expected), [*qs, *ks, *vs, *shared]
    q = laid_out(qs, qkv_format, slots, torch.nan).index_select(axis, of_queries)
    k, v = (
        laid_out(x, qkv_format, key_slots, torch.nan).index_select(axis, of_keys) for x in (ks, vs)
    )
    actual, largest = layer(q, k, v, checkpoint_core_attention=bool(keys), **call)
    assert_close(actual, expected.index_select(axis, of_queries))
    scores = [scores_of(*pair, **terms).flatten(1) for pair in zip(qs, ks, strict=True)]
    assert_close(largest, torch.cat(scores, 1).amax(1), rtol=1e-6, atol=1e-6)
    found = torch.autograd.grad(actual, leaves, incoming.index_select(axis, of_queries))
    total = torch.cat([grad.flatten() for grad in found])
    dist.all_reduce(total, group=everyone)
    wanted = torch.autograd.grad(expected, leaves, incoming)
    assert_close(total, torch.cat([grad.flatten() for grad in wanted]))


def check_attention(way):
    unit = 2 * dist.get_world_size(way[2])
    batch, slots = [2 * unit] * 2, [3 * unit, 0, unit, 2 * unit, unit]
    lengths = [3 * unit - 1, 0, 1, unit + 1, unit]
    compare(way, "sbhd", batch)
    compare(way, "bshd", batch, causal=False, keys=[unit] * 2, softcap=1.5)
    compare(way, "thd", slots, lengths)
    compare(way, "thd", slots, lengths, causal=False)
    compare(way, "thd", slots, causal=False, keys=[unit, unit, 0, 2 * unit, unit])
    compare(way, "thd", [2 * unit], [1])  # Most ranks hold nothing but padding.
    compare(way, "thd", slots, lengths, window=(3, 0), sinks=True)
    compare(way, "thd", slots, lengths, causal=False, window=(1, 4))
    compare(way, "bshd", batch, causal=False, slopes=True)
    compare(way, "sbhd", batch, causal=False, window=(2, 3), bias=True)
    compare(way, "thd", [5, 0, 2 * unit - 6, 1], [4, 0, 2 * unit - 6, 1], strategy=UNBALANCED)


def check_dropout(way):
    """The output is linear in the values, so backward must repeat forward's draws to match it."""
    kind, group, everyone = way
    layer = te.DotProductAttention(4, 2, None, 0.5, cp_group=group, cp_comm_type=kind)
    q, k, v, incoming = draw(4, 6, 2, 4, 2) + RANK
    out = layer(q, k, v.requires_grad_())
    (grad,) = torch.autograd.grad(out, v, incoming.flatten(2))
    sums = torch.stack([(out * incoming.flatten(2)).sum(), (grad * v).sum()]).detach()
    dist.all_reduce(sums, group=everyone)
    assert_close(*sums)
    assert not torch.allclose(out, layer.eval()(q, k, v))


def check_transformer_layer(way):
    kind, group, everyone = way
    size, rank = dist.get_world_size(everyone), dist.get_rank(everyone)
    angles = te.RotaryPositionEmbedding(4)(15).double()
    lengths, slots = bounds([15, 3]), [16, 8]
    packed = {"self_attn_mask_type": "padding_causal", "cu_seqlens_q": lengths}
    packed.update(cu_seqlens_kv=lengths)
    packed.update(cu_seqlens_q_padded=bounds(slots), cu_seqlens_kv_padded=bounds(slots))
    for qkv_format, strategy in (("sbhd", None), ("thd", None), ("thd", UNBALANCED)):
        layer = te.TransformerLayer(16, 8, 4, attn_input_format=qkv_format)
        is_packed = qkv_format == "thd"
        run = partial(
            randomised(layer).eval(), rotary_pos_emb=angles, **packed if is_packed else {}
        )
        x = draw(24, 16) if is_packed else draw(8, 2, 16)
        expected = run(x)
        layer.set_context_parallel_group(group, None, None, kind, *filter(None, [strategy]))
        rows = own_rows(slots if is_packed else [8], size, rank, strategy)
        assert_close(run(x[rows]), expected[rows])
        if is_packed and strategy is None:  # Spare rows may follow each rank's own.
            assert_close(run(torch.cat([x[rows], draw(3, 16)]))[:-3], expected[rows])


def check_a_ring_keeps_only_its_own_tokens():
    for kind in ("p2p", "all_gather"):
        layer = te.DotProductAttention(2, 4, cp_group=dist.group.WORLD, cp_comm_type=kind)
        q, k, v = (torch.randn(16, 1, 2, 4, dtype=torch.bfloat16).requires_grad_() for _ in "qkv")
        sizes = []

        def keep(x, sizes=sizes):
            sizes.append(x.numel())
            return x

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
            out = layer(q, k, v)
        out.sum().backward()
        assert out.dtype == k.grad.dtype == torch.bfloat16
        assert max(sizes) == k.numel()


def check_bad_input():
    world, x = dist.group.WORLD, torch.ones(2, 1, 2, 4)
    layer = te.DotProductAttention(2, 4, cp_group=world)
    with pytest.raises(ValueError, match="into 8 chunks, but one has 4 tokens"):
        layer(x[:1], x[:1], x[:1])
    with pytest.raises(ValueError, match="as many queries as keys"):
        layer(x.repeat(2, 1, 1, 1), x, x)
    with pytest.raises(NotImplementedError, match="only the format 'thd' may have padding"):
        layer(x, x, x, attn_mask_type="padding")
    packed = partial(layer, *[x[:, 0]] * 3, qkv_format="thd", attn_mask_type="padding")
    with pytest.raises(ValueError, match="adds up to 16, but there are 8 tokens"):
        packed(cu_seqlens_q=bounds([16]), cu_seqlens_kv=bounds([16]))
    with pytest.raises(ValueError, match="1 sequences of queries, but 2 of keys"):
        packed(cu_seqlens_q=bounds([8]), cu_seqlens_kv=bounds([8, 0]))
    with pytest.raises(ValueError, match="list of two groups"):
        layer.set_context_parallel_group(world, None, None, "a2a+p2p")
    with pytest.raises(ValueError, match="cp_comm_type"):
        layer.set_context_parallel_group(world, None, None, "ring")
    layer.set_context_parallel_group(world, None, None, "a2a")
    with pytest.raises(ValueError, match="keys' heads is 2, which does not divide among 4"):
        layer(x, x, x)


def check_batches():
    ids = torch.arange(24)
    own = context_parallel.get_batch_on_this_cp_rank(bounds([8, 16]), ids, ids[None], None)
    rows = own_rows([8, 16], 4, RANK).tolist()
    assert (own[0].tolist(), own[1].tolist(), own[2]) == (rows, [rows], None)


def check_cross_entropy():
    labels = torch.tensor([[0, 19, -100], [7, 7, 12]])
    for smoothing, masked in ((0.0, True), (0.2, False), (1.0, False)):
        logits = draw(2, 3, 20) * 30
        if masked:  # One rank has no class left.
            logits[1, :, 15:] = -torch.inf
        whole, part = logits.requires_grad_(), logits.detach().chunk(4, 2)[RANK].requires_grad_()
        expected = cross_entropy(whole.mT, labels, reduction="none", label_smoothing=smoothing)
        actual = te.parallel_cross_entropy(part, labels, smoothing, False, dist.group.WORLD)
        incoming = draw(2, 3)
        (expected * incoming).sum().backward()
        (actual * incoming).sum().backward()
        assert_close([actual, part.grad], [expected, whole.grad.chunk(4, 2)[RANK]])
    options = {"lse_square_scale": 0.1, "logit_scale": 0.5, "process_group": dist.group.WORLD}
    _, penalties = cross_entropy_loss(part[1], labels[1], **options)
    assert_close(penalties, 0.1 * (logits[1].detach() / 2).logsumexp(1) ** 2)


torch.manual_seed(0)
torch.set_num_threads(1)
store = f"file://{sys.argv[2]}"
dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=4, rank=RANK)
WORLD = dist.group.WORLD
neighbours = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][RANK // 2]
apart = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][RANK % 2]
three = dist.new_group([1, 2, 3])
WAYS = [(kind, WORLD, WORLD) for kind in ("p2p", "all_gather", "a2a")]
WAYS += [("a2a+p2p", [neighbours, apart], WORLD), ("p2p", apart, apart)]
for way in WAYS:
    check_attention(way)
    check_dropout(way)
    check_transformer_layer(way)
check_a_ring_keeps_only_its_own_tokens()
check_bad_input()
check_batches()
check_cross_entropy()
if RANK:
    compare(("p2p", three, three), "thd", [12, 6], [11, 6])
dist.barrier()
dist.destroy_process_group()
print("passed")
