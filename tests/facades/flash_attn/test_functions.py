"""flash_attn's functions and its separate passes, against the formula."""

import inspect

import pytest
import torch

from compat import flash_attn
from compat.flash_attn import flash_attn_interface as interface

from . import formula
from .formula import close, ints, normal, same_with_gradients, starts

SLOPES = torch.tensor([0.5, 0.25, 0.125, 0.75])
# Each of flash_attn's options, and the same in the formula's words.
each_option = pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({}, {}),
        ({"softmax_scale": 0.7, "causal": True}, {"scale": 0.7, "causal": True}),
        ({"window_size": (2, 1), "softcap": 1.5}, {"window": (2, 1), "cap": 1.5}),
        ({"alibi_slopes": SLOPES, "deterministic": True}, {"slopes": SLOPES}),
    ],
)
QUERIES, KEYS = [3, 0, 6, 2], [5, 2, 4, 0]


@each_option
def test_the_batched_functions(given, meant):
    q, kv, qkv = normal(2, 5, 4, 6), normal(2, 7, 2, 2, 6), normal(2, 5, 3, 4, 6)
    out = flash_attn.flash_attn_func(q, *kv.unbind(2), **given)
    same_with_gradients(out, formula.batched(q, *kv.unbind(2), **meant)[0], (q, kv))
    out, lse, dropped = flash_attn.flash_attn_kvpacked_func(q, kv, return_attn_probs=True, **given)
    close((out, lse), formula.batched(q, *kv.unbind(2), **meant))
    assert dropped.shape == (0,)
    out = flash_attn.flash_attn_qkvpacked_func(qkv, **given)
    same_with_gradients(out, formula.batched(*qkv.unbind(2), **meant)[0], qkv)


@each_option
def test_the_packed_functions(given, meant):
    q, kv, qkv = normal(11, 4, 6), normal(11, 2, 2, 6), normal(11, 3, 4, 6)
    lengths = starts(QUERIES), starts(KEYS), 6, torch.tensor(5)
    expected = formula.packed(q, *kv.unbind(1), QUERIES, KEYS, **meant)
    found = flash_attn.flash_attn_varlen_kvpacked_func(
        q, kv, *lengths, return_attn_probs=True, **given
    )
    close(found[:2], expected)
    out = flash_attn.flash_attn_varlen_func(q, *kv.unbind(1), *lengths, **given)
    same_with_gradients(out, expected[0], (q, kv))
    out = flash_attn.flash_attn_varlen_qkvpacked_func(qkv, starts(QUERIES), 9, **given)
    same_with_gradients(out, formula.packed(*qkv.unbind(1), QUERIES, QUERIES, **meant)[0], qkv)


def test_every_function_drops_weights_and_keeps_their_mean():
    qkv, lengths = torch.zeros(1, 64, 3, 8, 4), starts([64])
    qkv[:, :, 2] = 1
    q, kv, both = qkv[:, :, 0], qkv[:, :, 1:], (lengths, lengths, 64, 64)
    for out in (
        flash_attn.flash_attn_func(*qkv.unbind(2), 0.5),
        flash_attn.flash_attn_kvpacked_func(q, kv, 0.5),
        flash_attn.flash_attn_qkvpacked_func(qkv, 0.5),
        flash_attn.flash_attn_varlen_func(*qkv[0].unbind(1), *both, 0.5),
        flash_attn.flash_attn_varlen_kvpacked_func(q[0], kv[0], *both, 0.5),
        flash_attn.flash_attn_varlen_qkvpacked_func(qkv[0], lengths, 64, 0.5),
        interface.flash_attn_unpadded_qkvpacked_func(qkv[0], lengths, 64, 0.5),
    ):
        # Each result is twice the share of 64 fair coins, so its deviation is 1/8.
        assert out.mean().item() == pytest.approx(1, abs=0.03)
        assert out.std().item() == pytest.approx(1 / 8, abs=0.02)


def test_the_probabilities_under_dropout_raise_when_they_are_used():
    *_, dropped = flash_attn.flash_attn_qkvpacked_func(
        normal(1, 3, 3, 1, 2), 0.5, return_attn_probs=True
    )
    for use in (lambda: dropped.shape, lambda: dropped[0]):
        with pytest.raises(NotImplementedError, match="attention probabilities"):
            use()


def test_a_sequence_may_not_exceed_max_seqlen():
    qkv, lengths = normal(7, 3, 1, 2), starts([2, 5])
    with pytest.raises(ValueError, match="max_seqlen is 4, but cu_seqlens has a sequence of 5"):
        flash_attn.flash_attn_varlen_qkvpacked_func(qkv, lengths, 4)
    for name, limits in (("q", (4, 5)), ("k", (5, torch.tensor(4)))):
        with pytest.raises(ValueError, match=f"max_seqlen_{name} is 4, but cu_seqlens_{name}"):
            flash_attn.flash_attn_varlen_func(*qkv.unbind(1), lengths, lengths, *limits)


def test_a_packed_tensor_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"qkv must have shape \[batch, tokens, 3, heads, depth\]"):
        flash_attn.flash_attn_qkvpacked_func(normal(1, 3, 2, 1, 2))
    with pytest.raises(TypeError, match=r"cu_seqlens must be a torch\.Tensor, not list"):
        flash_attn.flash_attn_varlen_qkvpacked_func(normal(3, 3, 1, 2), [0, 3], 3)


def test_packed_queries_read_a_paged_cache():
    q, k, v = normal(5, 4, 6), normal(6, 3, 2, 6), normal(6, 3, 2, 6)
    table = ints([[4, 1, 5], [0, -1, -1]])
    keys, values = (torch.cat([x[4], x[1], x[5, :1], x[0, :2]]) for x in (k, v))
    out = flash_attn.flash_attn_varlen_func(
        q, k, v, starts([3, 2]), starts([7, 2]), 3, 7, causal=True, block_table=table
    )
    close(out, formula.packed(q, keys, values, [3, 2], [7, 2], causal=True)[0])


def test_the_packed_forward_pass_uses_only_the_keys_between_its_two_bounds():
    q, k, v = normal(5, 2, 4), normal(12, 2, 4), normal(12, 2, 4)
    arguments = q, k, v, starts([3, 2]), starts([7, 5]), 3, 7, 0.0, 0.5, True
    found = interface._flash_attn_varlen_forward(
        *arguments, leftpad_k=ints([2, 1]), seqused_k=ints([6, 5])
    )
    used = [2, 3, 4, 5, 8, 9, 10, 11]
    close(found[:2], formula.packed(q, k[used], v[used], [3, 2], [4, 4], causal=True))
    with pytest.raises(ValueError, match="sequence 0 uses keys 0 to 8, but has 7 rows"):
        interface._flash_attn_varlen_forward(*arguments, seqused_k=ints([8, 5]))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("dropout", [0.0, 1e-30, 0.3])
def test_the_separate_passes_give_a_rings_gradients(dropout, is_packed):
    """Autograd through the merged halves is the oracle. It shares only their dropout with them."""
    lead, lengths = ((), (starts([2, 3]), starts([3, 1]), 3, 3)) if is_packed else ((2,), ())
    kind = "varlen_" if is_packed else ""
    forward = getattr(interface, f"_flash_attn_{kind}forward")
    backward = getattr(interface, f"_flash_attn_{kind}backward")
    q, halves = normal(*lead, 5, 4, 6), normal(2, 2, *lead, 4, 2, 6)
    options = *lengths, dropout, 0.4, False, 3, 2, 2.0, SLOPES
    outs, lses, _, states = zip(*[forward(q, *kv, *options, True) for kv in halves], strict=True)
    lse = torch.logaddexp(*lses)
    out = sum(part * (own - lse).exp().mT[..., None] for part, own in zip(outs, lses, strict=True))
    dout = torch.randn_like(out)
    expected = torch.autograd.grad(out, (q, halves), dout)

    dq, dkv = torch.empty(2, *q.shape, dtype=q.dtype), torch.empty_like(halves)
    before = torch.get_rng_state()
    for half, state in enumerate(states):
        buffers = dq[half], *dkv[half]
        products = backward(dout, q, *halves[half], out, lse, *buffers, *options, False, state)
    close((dq.sum(0), dkv), expected)
    close(products, torch.einsum("...qhd,...qhd->...hq", dout, out))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("state", "message"),
    [(None, "needs the forward pass's rng_state"), (torch.zeros(2).long(), "must be the one")],
)
def test_dropout_cannot_be_replayed_without_its_state(state, message):
    x, options = normal(1, 3, 1, 2), (0.5, 1.0, False, -1, -1, 0.0, None, False)
    out, lse, *_ = interface._flash_attn_forward(x, x, x, *options)
    with pytest.raises(ValueError, match=message):
        interface._flash_attn_backward(out, x, x, x, out, lse, None, None, None, *options, state)


def test_the_backward_pass_refuses_float32_buffers_which_a_ring_would_overwrite():
    x, options = torch.ones(1, 3, 1, 2), (0.0, 1.0, False, -1, -1, 0.0, None, False)
    out, lse, *_ = interface._flash_attn_forward(x, x, x, *options)
    with pytest.raises(TypeError, match="dq, dk and dv cannot be float32"):
        interface._flash_attn_backward(out, x, x, x, out, lse, x.clone(), None, None, *options)


def test_the_passes_are_plain_functions_whose_parameters_a_ring_can_list():
    assert inspect.isfunction(interface._wrapped_flash_attn_forward)
    assert "window_size_left" in inspect.getfullargspec(interface._flash_attn_backward).args


def test_release_1_aligns_its_causal_mask_to_the_top_left():
    q, kv = normal(11, 2, 6), normal(11, 2, 2, 6)
    lengths = starts(QUERIES), starts(KEYS), 6, 5
    out = interface.flash_attn_unpadded_kvpacked_func(q, kv, *lengths, 0.0, 0.3, True)
    meant = {"scale": 0.3, "causal": True, "top_left": True}
    same_with_gradients(out, formula.packed(q, *kv.unbind(1), QUERIES, KEYS, **meant)[0], (q, kv))


@pytest.mark.parametrize(
    ("program", "release"),
    [
        ("from MODULE import flash_attn_unpadded_func as f", "unpadded"),
        ("from MODULE import flash_attn_varlen_func, flash_attn_unpadded_func as f", "unpadded"),
        ("from MODULE import *\nf = flash_attn_varlen_func", "varlen"),
        (
            "try:\n from MODULE import flash_attn_unpadded_func as f\n"
            "except ImportError:\n from MODULE import flash_attn_varlen_func as f",
            "varlen",
        ),
        (
            "import MODULE as m\n"
            "f = getattr(m, 'flash_attn_unpadded_func', None) or m.flash_attn_varlen_func",
            "varlen",
        ),
    ],
)
def test_release_1_is_found_only_by_code_that_knows_no_other(program, release):
    names = {}
    exec(program.replace("MODULE", interface.__name__), names)
    assert names["f"].__name__ == f"flash_attn_{release}_func"
