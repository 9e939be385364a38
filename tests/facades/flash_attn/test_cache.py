"""`flash_attn_with_kvcache` of both releases, against a cache that is kept in Python lists."""

import itertools
import math

import pytest
import torch

from compat.flash_attn import flash_attn_with_kvcache
from compat.flash_attn_3 import flash_attn_interface as release_3

from . import formula
from .formula import close, ints, starts

HELD, ROOM, PAGE = [4, 0, 7], 12, 3


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def slots_of(layout):
    """Each sequence's slots in the cache, the cache's first two sizes, and the options for that."""
    if layout == "paged":
        table = torch.randperm(14)[:12].view(3, 4).int()
        slots = [[(page, place) for page in row for place in range(PAGE)] for row in table.tolist()]
        return slots, (14, PAGE), {"block_table": table}
    rows = [3, 0, 2] if layout == "indexed" else [0, 1, 2]
    options = {"cache_batch_idx": ints(rows)} if layout == "indexed" else {}
    return [[(row, place) for place in range(ROOM)] for row in rows], (4, ROOM), options


def filled(sizes, slots, sequences, firsts):
    """A cache that holds NaN wherever it has no token."""
    cache = torch.full((*sizes, *sequences[0].shape[1:]), math.nan, dtype=torch.float64)
    for own_slots, tokens, first in zip(slots, sequences, firsts, strict=True):
        for slot, token in zip(own_slots[first:], tokens, strict=False):
            cache[slot] = token
    return cache


@pytest.mark.parametrize("layout", ["plain", "indexed", "paged"])
@pytest.mark.parametrize("has_leftpad", [False, True])
@pytest.mark.parametrize("new", ["none", "plain", "interleaved", "halves"])
def test_every_layout_with_and_without_new_keys(layout, has_leftpad, new):
    slots, sizes, options = slots_of(layout)
    firsts = [1, 0, 4] if has_leftpad else [0, 0, 0]
    options |= {"cache_leftpad": ints(firsts)} if has_leftpad else {}
    counts = [end - first for first, end in zip(firsts, HELD, strict=True)]
    old_k, old_v = ([normal(count, 2, depth) for count in counts] for depth in (8, 5))
    q, k, v, (cos, sin) = (
        normal(3, 2, 4, 8),
        normal(3, 2, 2, 8),
        normal(3, 2, 2, 5),
        normal(2, 9, 3),
    )
    slopes = torch.rand(3, 4)
    for causal, window in itertools.product((False, True), [(-1, -1), (3, 1)]):
        queries, keys, values, given = list(q), old_k, old_v, dict(options)
        if new != "none":
            given |= {"k": k, "v": v}
            added = list(k)
            if new != "plain":
                interleaved = new == "interleaved"
                given |= {"rotary_cos": cos, "rotary_sin": sin, "rotary_interleaved": interleaved}
                step = 1 if causal or window != (-1, -1) else 0
                for row, at in enumerate(HELD):
                    added[row] = formula.rotated(k[row], cos, sin, [at, at + 1], interleaved)
                    queries[row] = formula.rotated(q[row], cos, sin, [at, at + step], interleaved)
            keys = [torch.cat(pair) for pair in zip(old_k, added, strict=True)]
            values = [torch.cat(pair) for pair in zip(old_v, v, strict=True)]
        caches = [filled(sizes, slots, tokens, firsts) for tokens in (old_k, old_v)]
        given |= {"causal": causal, "window_size": window, "softcap": 3.0, "alibi_slopes": slopes}
        found = flash_attn_with_kvcache(
            q,
            *caches,
            cache_seqlens=ints(HELD),
            softmax_scale=0.3,
            return_softmax_lse=True,
            **given,
        )
        meant = {"causal": causal, "window": window, "cap": 3.0, "slopes": slopes, "scale": 0.3}
        close(found, formula.batched(queries, keys, values, **meant))
        after = [filled(sizes, slots, tokens, firsts) for tokens in (keys, values)]
        close(caches, after, equal_nan=True)


def test_decoding_step_by_step_gives_causal_attention():
    q, k, v = normal(3, 2, 6, 2, 4)
    caches, held = torch.zeros(2, 2, 8, 2, 4, dtype=torch.float64), ints([0, 0])
    outs = []
    with torch.inference_mode():
        for step in (slice(0, 3), slice(3, 4), slice(4, 6)):
            new = k[:, step], v[:, step]
            outs.append(
                flash_attn_with_kvcache(q[:, step], *caches, *new, None, None, held, causal=True)
            )
            held += step.stop - step.start
    close(torch.cat(outs, 1), formula.batched(q, k, v, causal=True)[0])
    close(flash_attn_with_kvcache(q, *caches, cache_seqlens=6), formula.batched(q, k, v)[0])
    close(flash_attn_with_kvcache(q, k, v), formula.batched(q, k, v)[0])


def test_release_3_packs_its_queries_and_its_new_keys():
    slots, sizes, options = slots_of("paged")
    old, firsts, lengths = [normal(count, 2, 4) for count in HELD], [1, 5, 2], [2, 3, 0]
    (q, k, v, qv), (cos, sin) = normal(4, 5, 2, 4), normal(2, 9, 2)
    caches = [filled(sizes, slots, old, [0] * 3) for _ in "kv"]
    out, lse, *_ = release_3.flash_attn_with_kvcache(
        *(q, *caches, k, v, qv, cos, sin, ints(HELD)),
        page_table=options["block_table"],
        cu_seqlens_q=starts(lengths),
        cu_seqlens_k_new=starts(lengths),
        max_seqlen_q=3,
        rotary_seqlens=ints(firsts),
        causal=True,
        return_softmax_lse=True,
    )
    q, k = (formula.rotated(x, cos, sin, [1, 2, 5, 6, 7], True) for x in (q, k))
    k, v = (torch.cat([*itertools.chain(*zip(old, x.split(lengths), strict=True))]) for x in (k, v))
    both = torch.cat([q, qv], 2), torch.cat([k, v], 2)
    close((out, lse), formula.packed(*both, v, lengths, [6, 3, 7], causal=True))


NEW = {"k": torch.ones(2, 2, 1, 4), "v": torch.ones(2, 2, 1, 4)}
TABLES = {"rotary_cos": torch.ones(3, 2), "rotary_sin": torch.ones(3, 2)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({**NEW, "cache_seqlens": ints([0, 4])}, "cache_seqlens.* 1 runs from token 4 to 6.* 5"),
        ({"cache_seqlens": ints([-1, 0])}, "sequence 0 runs from token 0 to -1"),
        ({"cache_seqlens": 2, "cache_leftpad": ints([0, 3])}, "cache_leftpad.* from token 3 to 2"),
        ({"cache_seqlens": ints([1])}, r"cache_seqlens must have shape \[2\]"),
        ({"cache_batch_idx": ints([0, -1])}, "sequence 1 needs row -1 of k_cache, which has 3"),
        (
            {**NEW, "cache_seqlens": 4, "block_table": ints([[0, 1], [2, 3]])},
            "block_table.* 3 pages",
        ),
        ({"block_table": ints([[0]])}, "sequence 1 needs row 1 of block_table"),
        (NEW, "cache_seqlens must say where"),
        ({"k": NEW["k"], "cache_seqlens": 0}, "k and v must be given together"),
        (TABLES, "rotary_cos and rotary_sin need them"),
        ({**NEW, **TABLES, "cache_seqlens": 2}, "positions 2 to 3, but cos and sin have 3 rows"),
        ({**NEW, "v": NEW["v"].half(), "cache_seqlens": 0}, "v has dtype torch.float16"),
    ],
)
def test_bad_input_is_named_and_leaves_the_cache_alone(options, message):
    caches = torch.zeros(2, 3, 5, 1, 4)
    with pytest.raises((ValueError, TypeError), match=message):
        flash_attn_with_kvcache(torch.ones(2, 1, 1, 4), *caches, **options)
    assert not caches.any()


def test_a_cache_of_another_depth_than_the_queries_is_named_and_left_alone():
    caches = torch.zeros(2, 3, 5, 1, 4)
    with pytest.raises(ValueError, match=r"k_cache must have shape \[rows, tokens, heads, 6\]"):
        flash_attn_with_kvcache(torch.ones(2, 1, 1, 6), *caches, **NEW, cache_seqlens=0)
    assert not caches.any()


def test_sequences_may_read_one_row():
    q, (k, v), rows, lengths = normal(3, 1, 2, 4), normal(2, 2, 5, 2, 4), [1, 0, 1], [2, 5, 4]
    options = {"cache_seqlens": ints(lengths), "cache_batch_idx": ints(rows)}
    out = flash_attn_with_kvcache(q, k, v, **options)
    for own, query, row, length in zip(out, q, rows, lengths, strict=True):
        weights = torch.einsum("qhd,khd->hqk", query / 2, k[row, :length]).softmax(-1)
        close(own, torch.einsum("hqk,khd->qhd", weights, v[row, :length]))
