"""The functions of flash_attn's release 3, against the formula."""

import inspect

import pytest
import torch

from compat import flash_attn_interface as release_3

from . import formula
from .formula import close, ints, normal, same_with_gradients, starts

GIVEN = {"softmax_scale": 0.4, "causal": True, "window_size": (3, -1), "softcap": 2.0}
MEANT = {"scale": 0.4, "causal": True, "window": (3, -1), "cap": 2.0}


def call(function, **arguments):
    """The private functions have few defaults, and their callers pass `None` for the rest."""
    parameters = inspect.signature(function).parameters.values()
    return function(**{p.name: None for p in parameters if p.default is p.empty} | arguments)


def test_the_batched_functions():
    q, k, v, qv = normal(2, 5, 4, 6), normal(2, 7, 2, 6), normal(2, 7, 2, 3), normal(2, 5, 4, 3)
    found = release_3.flash_attn_func(q, k, v, return_attn_probs=True, **GIVEN)
    close(found, formula.batched(q, k, v, **MEANT))
    expected, _ = formula.batched(torch.cat([q, qv], 3), torch.cat([k, v], 3), v, scale=1 / 3)
    same_with_gradients(release_3.flash_attn_func(q, k, v, qv=qv), expected, (q, k, v, qv))

    qkv = normal(2, 5, 3, 2, 6)
    out = release_3.flash_attn_qkvpacked_func(qkv, **GIVEN)
    same_with_gradients(out, formula.batched(*qkv.unbind(2), **MEANT)[0], qkv)
    heads = qkv.flatten(2, 3)
    out = release_3.flash_attn_qkvpacked_func(heads, num_heads_q=4)
    close(out, formula.batched(*heads.split([4, 1, 1], 2))[0])


def test_packed_sequences_may_have_rows_that_are_not_in_use():
    q, k, v = normal(7, 2, 4), normal(9, 2, 4), normal(9, 2, 4)
    lengths = starts([4, 3]), starts([3, 6]), 3, 4, ints([2, 3]), ints([3, 4])
    out = release_3.flash_attn_varlen_func(q, k, v, *lengths, **GIVEN)
    used = [0, 1, 4, 5, 6]
    close(out[used], formula.packed(q[used], k[:7], v[:7], [2, 3], [3, 4], **MEANT)[0])
    assert not out[2:4].any()


def test_the_separate_passes():
    q, k, v = normal(7, 4, 4), normal(9, 2, 4), normal(9, 2, 4)
    given = {"q": q, "k": k, "v": v, "cu_seqlens_q": starts([4, 3]), **GIVEN}
    given |= {"cu_seqlens_k": starts([3, 6]), "max_seqlen_q": 4, "max_seqlen_k": 6}
    buffer, dq, dout = torch.empty_like(q), torch.empty_like(q), torch.randn_like(q)
    out, lse, *_ = call(release_3._flash_attn_forward, out=buffer, **given)
    expected = formula.packed(q, k, v, [4, 3], [3, 6], **MEANT)
    close((buffer, lse), expected)
    _, dk, dv, _ = call(
        release_3._flash_attn_backward, dout=dout, out=out, softmax_lse=lse, dq=dq, **given
    )
    close((dq, dk, dv), torch.autograd.grad(expected[0], (q, k, v), dout))


def test_the_forward_pass_reads_a_paged_cache_as_megatron_asks_it_to():
    q, k, v = normal(5, 2, 4), normal(4, 3, 2, 4), normal(4, 3, 2, 4)
    given = {"q": q, "k": k, "v": v, "cu_seqlens_q": starts([3, 2]), "seqused_k": ints([4, 2])}
    out, *_ = call(
        release_3._flash_attn_forward, page_table=ints([[2, 0], [3, 1]]), **given, **GIVEN
    )
    keys, values = (torch.cat([x[2], x[0, :1], x[3, :2]]) for x in (k, v))
    close(out, formula.packed(q, keys, values, [3, 2], [4, 2], **MEANT)[0])


def test_parts_combine_even_where_one_or_all_saw_no_key():
    q, k, v = normal(2, 5, 2, 4), normal(2, 4, 2, 4), normal(2, 4, 2, 4)
    parts = [
        release_3.flash_attn_func(
            q, k[:, :2], v[:, :2], window_size=(-1, 2), return_attn_probs=True
        ),
        release_3.flash_attn_func(q, k[:, 2:], v[:, 2:], causal=True, return_attn_probs=True),
    ]
    outs, lses = map(torch.stack, zip(*parts, strict=True))
    out, lse = release_3.flash_attn_combine(outs, lses.mT)
    expected, expected_lse = formula.batched(q, k, v, causal=True)
    close(lse.mT, expected_lse)
    same_with_gradients(out, expected, (q, k, v))


@pytest.mark.parametrize("option", [{"attention_chunk": 4}, {"k_descale": torch.ones(1, 1)}])
def test_an_option_that_we_lack_raises(option):
    x, lengths = normal(1, 3, 1, 2), starts([3])
    for function, arguments in (
        (release_3.flash_attn_func, (x, x, x)),
        (release_3.flash_attn_qkvpacked_func, (normal(1, 3, 3, 1, 2),)),
        (release_3.flash_attn_varlen_func, (x[0], x[0], x[0], lengths, lengths, 3, 3)),
        (release_3.flash_attn_with_kvcache, (x, x, x)),
    ):
        with pytest.raises(NotImplementedError, match=next(iter(option))):
            function(*arguments, **option)


def test_packed_sequences_compile_as_one_graph():
    q, totals = normal(5, 2, 4), starts([2, 3])
    arguments = q, q, q, totals, totals, 3, 3
    compiled = torch.compile(release_3.flash_attn_varlen_func, fullgraph=True, backend="eager")
    close(compiled(*arguments), release_3.flash_attn_varlen_func(*arguments))
