"""`DotProductAttention`, against a formula that sees one sequence at a time."""

import itertools
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te

from .attention_formula import (
    assert_same_with_gradients,
    attend,
    bounds,
    laid_out,
    padding_mask,
    randomised,
    scores_of,
)

QUERIES, KEYS = [5, 0, 2, 4], [7, 3, 6, 2]
# Each mask type as the formula's settings. Those without a corner take `bottom_right_diagonal`.
MASKS = {
    "no_mask": {},
    "causal": {"after": 0, "last_with_last": False},
    "causal_bottom_right": {"after": 0, "last_with_last": True},
}
PADDED = {"padding": "no_mask"} | {f"padding_{name}": name for name in MASKS if name != "no_mask"}
# Six heads of queries share two of keys, and values have their own depth.
layer = partial(te.DotProductAttention, 6, (4, 3), 2)
SLOPES = torch.tensor([2.0**-power for power in (2, 4, 6, 8, 1, 3)], dtype=torch.float64)


def draw(queries=QUERIES, keys=KEYS):
    """The queries, keys and values of each sequence."""
    shapes = (queries, 6, 4), (keys, 2, 4), (keys, 2, 3)
    return [
        [torch.randn(n, *shape, dtype=torch.float64, requires_grad=True) for n in lengths]
        for lengths, *shape in shapes
    ]


def check(module, sequences, settings, slots=(None, None), **call):
    """Padding holds NaN, which must reach neither the result nor a gradient."""
    form = module.qkv_format
    inputs = map(partial(laid_out, filler=torch.nan), sequences, [form] * 3, [*slots, slots[1]])
    each = settings if callable(settings) else lambda *_: settings
    expected = [
        attend(q, k, v, **each(place, len(q), len(k)))
        for place, (q, k, v) in enumerate(zip(*sequences, strict=True))
    ]
    learnt = [x for x in call.values() if getattr(x, "requires_grad", False)]
    leaves = [*itertools.chain(*sequences), *learnt, *module.parameters()]
    actual = module(*inputs, **call)
    assert actual.is_contiguous()
    assert_same_with_gradients(actual, laid_out(expected, form, slots[0]), leaves)


def ways_to_pad():
    totals = {"cu_seqlens_q": bounds(QUERIES), "cu_seqlens_kv": bounds(KEYS)}
    masks = {"attention_mask": (padding_mask(QUERIES, 5), padding_mask(KEYS, 7))}
    for form in ("sbhd", "bshd"):
        yield pytest.param(form, masks, (None, None), id=f"{form}-masks")
        yield pytest.param(form, totals, (None, None), id=f"{form}-totals")
    yield pytest.param("thd", totals, (None, None), id="thd")
    yield pytest.param("thd", totals, ([5, 0, 2, 6], [7, 3, 6, 3]), id="thd-tail")
    gaps = {"cu_seqlens_q_padded": bounds([6, 2, 2, 5]), "cu_seqlens_kv_padded": bounds([8] * 4)}
    yield pytest.param("thd", totals | gaps, ([6, 2, 2, 7], [8] * 4), id="thd-gaps")


def windows(mask):
    """With ALiBi, whose distances follow the same corner."""
    for corner, window in itertools.product((None, False), (None, (1, 0 if MASKS[mask] else 2))):
        settings = {"last_with_last": corner is None, "slopes": SLOPES} | MASKS[mask]
        if window:
            settings |= {"before": window[0], "after": window[1]}
        call = {"window_size": window, "bottom_right_diagonal": corner}
        yield settings, call | {"core_attention_bias_type": "alibi"}


@pytest.mark.parametrize("form", ["sbhd", "bshd"])
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("queries", "keys"), [(2, 7), (5, 3)])
def test_masks_without_padding(form, mask, queries, keys):
    module = layer(qkv_format=form, attn_mask_type=mask)
    unread = {"attention_mask": torch.ones(2, 1, queries, keys, dtype=torch.bool)}
    for settings, call in windows(mask):
        check(module, draw([queries] * 2, [keys] * 2), settings, **call, **unread)


@pytest.mark.parametrize(("form", "lengths", "slots"), list(ways_to_pad()))
@pytest.mark.parametrize("mask", PADDED)
def test_masks_with_padding(form, lengths, slots, mask):
    module = layer(qkv_format=form, attention_type="cross")
    for settings, call in windows(PADDED[mask]):
        check(module, draw(), settings, slots, attn_mask_type=mask, **call, **lengths)


@pytest.mark.parametrize(
    "lengths",
    [
        {"attention_mask": padding_mask(KEYS, 7)},
        {"attention_mask": padding_mask(KEYS, 7).flatten(1)},
        {"cu_seqlens_q": bounds(KEYS)},
    ],
)
def test_self_attention_pads_its_keys_as_its_queries(lengths):
    check(layer(attn_mask_type="causal,padding"), draw(KEYS), MASKS["causal"], **lengths)


def test_padding_may_lie_anywhere():
    is_padding = torch.tensor([[1, 1, 0, 0, 0], [0, 1, 0, 0, 1], [1, 1, 1, 1, 1]]).bool()
    sequences = draw([3, 3, 0], [3, 3, 0])

    def spread(parts, filler):
        tokens = torch.cat(parts)
        return tokens.new_full((3, 5, *tokens.shape[1:]), filler).index_put((~is_padding,), tokens)

    module = layer(qkv_format="bshd", attn_mask_type="padding_causal", return_max_logit=True)
    actual, largest = module(*[spread(x, torch.nan) for x in sequences], is_padding[:, None, None])
    expected = [attend(*each, after=0) for each in zip(*sequences, strict=True)]
    assert_same_with_gradients(actual, spread(expected, 0), [*itertools.chain(*sequences)])
    scores = [scores_of(q, k, after=0).flatten(1) for q, k, _ in zip(*sequences, strict=True)]
    assert_close(largest, torch.cat(scores, 1).amax(1))


@pytest.mark.parametrize("shape", [(2, 6, 3, 5), (2, 1, 1, 5), (3, 5)])
def test_an_arbitrary_mask_joins_the_window(shape):
    hidden = torch.rand(shape) < 0.5
    whole = hidden.expand(2, 6, 3, 5)
    check(
        layer(attn_mask_type="arbitrary", window_size=[1, 1]),
        draw([3, 3], [5, 5]),
        lambda place, *_: {"hidden": whole[place], "before": 1, "after": 1},
        attention_mask=hidden,
    )


@pytest.mark.parametrize(("form", "lengths", "slots"), list(ways_to_pad())[1::2])
@pytest.mark.parametrize(("when", "softcap"), [("pre", 0), ("post", 0), ("post", 0.8)])
def test_biases(form, lengths, slots, when, softcap):
    bias = torch.randn(4, 6, 5, 7, dtype=torch.float64, requires_grad=True)
    check(
        layer(0, form, "padding", softcap=softcap, softmax_scale=0.3),
        draw(),
        lambda place, queries, keys: {
            f"{when}_bias": bias[place, :, :queries, :keys],
            "scale": 0.3,
            "softcap": softcap,
        },
        slots,
        core_attention_bias_type=f"{when}_scale_bias",
        core_attention_bias=bias,
        **lengths,
    )


def test_slopes_for_each_sequence():
    slopes = torch.rand(2, 6, dtype=torch.float64)
    check(
        layer(attn_mask_type="no_mask"),
        draw([3, 3], [5, 5]),
        lambda place, *_: {"slopes": slopes[place]},
        core_attention_bias_type="alibi",
        alibi_slopes=slopes,
    )


@pytest.mark.parametrize("kind", ["off-by-one", "learnable"])
def test_softmax_types(kind):
    module = layer(softmax_type=kind)
    assert module.softmax_offset.tolist() == [0] * 6
    assert list(module.state_dict()) == ["softmax_offset"] * (kind == "learnable") + [
        "_extra_state"
    ]
    offset = randomised(module).softmax_offset
    check(module, draw([4, 4], [4, 4]), {"after": 0, "offset": offset})


def test_policies_give_each_sequence_its_own_mask():
    policies = [
        {"sequence_ids": torch.tensor([0, 3]), "mask_type": "padding_causal", "window_size": None},
        {"sequence_ids": torch.tensor([1, 2]), "mask_type": "padding", "window_size": (1, 1)},
    ]
    check(
        layer(qkv_format="thd"),
        draw(),
        lambda place, *_: MASKS["causal"] if place in (0, 3) else {"before": 1, "after": 1},
        cu_seqlens_q=bounds(QUERIES),
        cu_seqlens_kv=bounds(KEYS),
        thd_attention_policies=policies,
    )


@pytest.mark.parametrize("axis", [-3, -2])
def test_fused_inputs(axis):
    module, (q, k, v) = te.DotProductAttention(3, 4), torch.randn(3, 5, 2, 3, 4)
    expected = module(q, k, v)
    assert_close(module(qkv_layer=torch.stack([q, k, v], axis), qkv_interleave_dim=axis), expected)
    assert_close(module(q, kv_layer=torch.stack([k, v], axis), qkv_interleave_dim=axis), expected)


def test_the_largest_score_of_each_head(dtype):
    q, k, v = (torch.cat(x).detach().to(dtype) for x in draw())
    bias = torch.randn(1, 6, 5, 7).to(dtype)
    module = layer(0, "thd", "padding_causal", softcap=2.0, return_max_logit=True)
    lengths = {"cu_seqlens_q": bounds(QUERIES), "cu_seqlens_kv": bounds(KEYS)}
    _, largest = module(
        q, k, v, core_attention_bias_type="post_scale_bias", core_attention_bias=bias, **lengths
    )
    scores = [
        scores_of(q, k, softcap=2, post_bias=bias[0, :, : len(q), : len(k)], **MASKS["causal"])
        for q, k in zip(q.double().split(QUERIES), k.double().split(KEYS), strict=True)
    ]
    assert_close(largest, torch.cat([x.flatten(1) for x in scores], 1).amax(1).to(dtype))


def test_every_dtype(dtype, compare):
    q, k, v = (x[0].detach().to(dtype).requires_grad_() for x in draw([5], [5]))
    module = layer()
    output = compare(
        lambda *inputs: module(*[x[:, None] for x in inputs])[:, 0],
        partial(attend, after=0),
        q,
        k,
        v,
    )
    assert output.dtype == dtype


def test_the_constructors_causal_window_does_not_outlive_its_mask(recwarn):
    check(layer(), draw([4], [4]), {}, attn_mask_type="no_mask")
    assert not recwarn
    with pytest.warns(UserWarning, match=r"turns window_size \(1, 2\) into \(1, 0\)"):
        check(layer(), draw([4], [4]), {"before": 1, "after": 0}, window_size=(1, 2))


class Tracker:
    """Keeps a random state of its own, as Megatron's tracker does."""

    def __init__(self):
        self.state = torch.Generator().manual_seed(7).get_state()

    @contextmanager
    def fork(self):
        with torch.random.fork_rng([]):
            torch.set_rng_state(self.state)
            yield
            self.state = torch.get_rng_state()


def with_dropout(**options):
    """Equal scores and one-hot values show the weights, each 1/16 before dropout."""
    tracker, v = Tracker(), torch.eye(16)[:, None, None].requires_grad_()
    options |= {"attn_mask_type": "no_mask", "get_rng_state_tracker": lambda: tracker}
    module = te.DotProductAttention(1, 16, attention_dropout=0.25, **options)
    return module, (torch.zeros(64, 1, 1, 16), torch.zeros(16, 1, 1, 16), v)


def test_dropout_draws_from_the_tracker_alone():
    (module, inputs), before = with_dropout(), torch.get_rng_state()
    first, second = module(*inputs), module(*inputs)
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(first, second)
    assert_close(first.unique(), torch.tensor([0, 1 / 12]))
    assert 0.2 < (first == 0).float().mean() < 0.3
    torch.manual_seed(1)
    assert torch.equal(with_dropout()[0](*inputs), first)
    assert_close(module.eval()(*inputs), torch.full_like(first, 1 / 16))


def test_sequence_parallelism_leaves_the_tracker_alone():
    module, inputs = with_dropout(sequence_parallel=True)
    module(*inputs)
    assert torch.equal(module.get_rng_state_tracker().state, Tracker().state)


def test_a_checkpoint_repeats_the_trackers_dropout():
    module, inputs = with_dropout()
    weights = module(*inputs, checkpoint_core_attention=True)
    module(*inputs)
    state = module.get_rng_state_tracker().state
    (gradient,) = torch.autograd.grad(weights.sum(), inputs[2])
    assert_close(gradient[:, 0, 0, 0], weights.sum((0, 1)))
    assert torch.equal(module.get_rng_state_tracker().state, state)


def test_checkpoints_of_old_releases_load():
    layer().load_state_dict({"fused_attention._extra_state": None})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_gqa_groups": 4}, "num_gqa_groups, 4, must divide"),
        ({"num_gqa_groups": 3, "tp_size": 2}, "num_gqa_groups is 3"),
        ({"qkv_format": "bhsd"}, "qkv_format"),
        ({"attn_mask_type": "triangle"}, "attn_mask_type"),
        ({"attention_type": "both"}, "attention_type"),
        ({"softmax_type": "sparse"}, "softmax_type"),
        ({"attention_dropout": 1.5}, "attention_dropout"),
        ({"window_size": 3}, "window_size"),
        ({"window_size": (-1, 3)}, "window_size"),
        ({"window_size": (3, -1), "attn_mask_type": "no_mask"}, "window_size"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        te.DotProductAttention(6, 4, **options)


HIDDEN, BIAS = torch.zeros(2, 1, 3, 3, dtype=torch.bool), torch.zeros(3, 3)
PADDING = {"attn_mask_type": "padding"}
PACKED = PADDING | {"qkv_format": "thd", "cu_seqlens_kv": bounds([2, 4])}
FULL = PACKED | {"cu_seqlens_q": bounds([2, 4])}
POLICY = {"sequence_ids": torch.tensor([0]), "mask_type": "padding", "window_size": None}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ({"key_layer": None}, ValueError, "key_layer"),
        ({"key_layer": torch.zeros(3, 2, 6, 4)}, ValueError, "key_layer must have shape"),
        ({"value_layer": torch.zeros(4, 2, 2, 3)}, ValueError, "one length"),
        ({"value_layer": torch.zeros(3, 2, 2, 3).half()}, TypeError, "one dtype"),
        ({"value_layer": torch.zeros(3, 2, 2, 3, device="meta")}, ValueError, "value_layer on"),
        (PADDING, ValueError, "attention_mask or cu_seqlens_q"),
        (PADDING | {"attention_mask": HIDDEN}, ValueError, "'arbitrary'"),
        (PADDING | {"attention_mask": torch.zeros(2, 1, 1, 3)}, TypeError, "dtype bool"),
        (PADDING | {"cu_seqlens_q": bounds([1, 4])}, ValueError, "cu_seqlens_q gives sequence 1"),
        ({"attn_mask_type": "arbitrary", "attention_mask": HIDDEN[..., :2]}, ValueError, "mask"),
        (PACKED, ValueError, "cu_seqlens_q must be given"),
        (FULL | {"attn_mask_type": "causal"}, ValueError, "with padding"),
        (PACKED | {"cu_seqlens_q": bounds([4, -1])}, ValueError, "cu_seqlens_q .* running totals"),
        (PACKED | {"cu_seqlens_q": bounds([4, 3])}, ValueError, "cu_seqlens_q adds up to 7"),
        (PACKED | {"cu_seqlens_q": bounds([6])}, ValueError, "cu_seqlens_kv must have shape"),
        (FULL | {"cu_seqlens_kv_padded": bounds([3, 3])}, ValueError, "cu_seqlens_kv gives"),
        (FULL | {"thd_attention_policies": [POLICY]}, ValueError, "cannot go with"),
        (FULL | {"thd_attention_policies": [POLICY], "attn_mask_type": None}, ValueError, "once"),
        ({"core_attention_bias": BIAS}, ValueError, "core_attention_bias must be None"),
        ({"core_attention_bias_type": "post_scale_bias"}, ValueError, "must be given"),
        ({"alibi_slopes": SLOPES}, ValueError, "alibi_slopes needs"),
        ({"softcap": -1.0}, ValueError, "softcap"),
        ({"score_mod": print}, NotImplementedError, "score_mod"),
        (
            {
                "core_attention_bias_type": "pre_scale_bias",
                "core_attention_bias": BIAS,
                "softcap": 1.0,
            },
            NotImplementedError,
            "softcap together with pre_scale_bias",
        ),
    ],
)
def test_bad_calls(call, error, message):
    tokens = (6,) if "qkv_format" in call else (3, 2)
    shapes = {"query_layer": (6, 4), "key_layer": (2, 4), "value_layer": (2, 3)}
    tensors = {name: torch.zeros(tokens + shape) for name, shape in shapes.items()}
    with pytest.raises(error, match=message):
        layer()(**tensors | call)


def test_cross_attention_needs_two_padding_masks():
    inputs = [laid_out(x, "sbhd") for x in draw([3, 3], [3, 3])]
    with pytest.raises(ValueError, match="a pair"):
        layer(attention_type="cross")(*inputs, padding_mask([3, 2], 3), **PADDING)
