"""Attention on the vendor's fused kernel, against the float64 formula."""

import math

import pytest
import torch
import torch_npu
from attention_calls import batch, on_the_npu, packed
from torch.utils.checkpoint import checkpoint
from torch_npu import simulator

import compat
from compat._ops.attention.dot_product import attention, attention_backward
from compat.backends._shared.attention import tiles
from compat.backends.ascend.attention import _launches, _packed

from ....ops.attention.formula import (
    OPTIONS,
    assert_dropout_is_right,
    assert_matches_formula,
    attention_by_formula,
    draw_call,
    results_of,
    seeded_options,
    widened,
)

pytestmark = [
    pytest.mark.usefixtures("unchecked"),
    pytest.mark.filterwarnings("ignore::compat.FallbackWarning"),
]
CHIPS = "Ascend910B1", "Ascend910_9391", "Ascend950PR_9599"
# The kernel rounds the weights and the scores' gradients, besides each result.
SHARES = {torch.float32: 1e-5, torch.bfloat16: 2**-6, torch.float16: 2**-9}
DECLINED = {"softcap", "bias", "alibi"}
WITHOUT_TABLES = [
    each for each in OPTIONS if each not in {*DECLINED, "fixed_bias", "fixed_alibi", "mask"}
]


def check(call, with_lse=True, backend="ascend"):
    """Holds a call to the formula, and gives the number of forward launches."""
    with compat.trace() as trace, simulator.watch() as seen:
        assert_matches_formula(attention, call, with_lse, SHARES[call["q"].dtype], "npu")
    assert [each.backend for each in trace.calls] == [backend]
    assert not seen.ai_cpu
    return seen.vendor["npu_fusion_attention"]


@pytest.fixture
def small_launches(monkeypatch):
    monkeypatch.setattr(tiles, "ON_AN_ACCELERATOR", tiles.Limits(scores=600, least_rows=7))
    monkeypatch.setattr(_packed, "_MOST_SEQUENCES", 2)
    monkeypatch.setattr(_packed, "_plan", _packed._Plan)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("option", ["none", *OPTIONS])
def test_each_option_alone(chip, option):
    with simulator.chip(chip):
        call = draw_call({option}, CHIPS.index(chip))
        check(call, option == "lse", "portable" if option in DECLINED else "ascend")


@pytest.mark.parametrize("seed", range(45))
def test_seeded_combinations(seed):
    options = seeded_options(seed) - DECLINED
    with simulator.chip(CHIPS[seed // 3 % 3]):
        check(draw_call(options, seed, list(SHARES)[seed % 3]), "lse" in options)


@pytest.mark.parametrize("seed", range(100, 136))
def test_seeded_combinations_in_many_launches(small_launches, seed):
    options = seeded_options(seed) - DECLINED
    if seed % 3:
        options = seeded_options(seed, WITHOUT_TABLES) | {"packed" if seed % 2 else "padded"}
    check(draw_call(options, seed), "lse" in options)


@pytest.mark.parametrize("seed", range(16))
def test_backward_alone(seed):
    among = {*WITHOUT_TABLES, "fixed_alibi"} - {"sinks"}
    call = draw_call(seeded_options(seed, sorted(among)) | {"packed" if seed % 2 else "none"}, seed)
    out, lse = attention_by_formula(**(wide := widened(call)))
    grad = torch.randn_like(out)
    expected = torch.autograd.grad(out, [wide[name] for name in "qkv"], grad)
    results = {"grad": grad.float(), "out": out.float(), "lse": lse.float()}
    with compat.use_backend("ascend"):
        actual = attention_backward(**on_the_npu(call | results))
    torch.testing.assert_close([x.cpu().double() for x in actual], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("bottom_right", [True, False])
@pytest.mark.parametrize("window", [(-1, 0), (-1, 40), (150, -1), (200, 30), (0, 0)], ids=str)
def test_bands_across_the_kernels_blocks(window, bottom_right):
    options = {"heads": 1, "depth": 4, "window": window, "bottom_right": bottom_right}
    assert check(batch(300, 1200, 1, **options)) == 1
    assert check(batch(400, 140, 1, **options)) == 1
    check(packed([300, 5, 0, 140], [130, 0, 9, 1100], **options))


# Each of the following fails without the mend of one trap.


def test_a_packed_query_that_sees_no_key_is_left_out():
    assert check(packed([9, 4, 0, 6], [3, 0, 5, 8], causal=True)) == 1


def test_a_packed_window_without_a_left_side_keeps_its_gradients():
    for left in (-1, 2**31 - 1):
        assert check(packed([9, 4], [6, 7], window=(left, 5))) == 1


def test_the_packed_log_sum_exp_is_put_in_order():
    assert check(packed([3, 9, 5], [4, 2, 7], heads=3)) == 1


def test_over_1024_sequences_go_in_parts():
    lengths = [1 + place % 3 for place in range(1100)]
    assert check(packed(lengths, lengths[::-1], heads=1, depth=2)) == 2


def test_parts_keep_within_the_limit_on_tokens(monkeypatch):
    monkeypatch.setattr(_launches, "MOST_TOKENS", 20)
    monkeypatch.setattr(_packed, "_plan", _packed._Plan)
    assert check(packed([12, 8, 3, 2], [5, 6, 20, 1])) == 3
    assert check(packed([45, 8], [5, 6], causal=True, bottom_right=False)) == 4


@pytest.mark.parametrize(("heads", "depth"), [(1, 520), (256, 260)])
def test_wide_tokens_are_not_packed(heads, depth):
    call = packed([2, 1], [1, 3], heads=heads, depth=depth)
    assert check(call, with_lse=False) == 2


@pytest.mark.parametrize("scale", [0.0, -0.2, 0.01, 3.0])
def test_the_bias_is_not_scaled(scale):
    check(batch(5, 9, depth=2, scale=scale, bias=torch.randn(5, 9)))


@pytest.mark.parametrize("shape", [(1, 1, 1, 9), (1, 2, 5, 9), (3, 1, 5, 1), (1, 2, 1, 1)], ids=str)
def test_tables_are_expanded_to_shapes_that_both_directions_take(shape):
    check(batch(5, 9, 3, bias=torch.randn(shape)))
    check(batch(5, 9, 3, mask=torch.randn(shape) > -0.5))


def test_a_wide_bias_and_alibi_are_not_rounded_to_16_bits():
    check(batch(5, 9, dtype=torch.bfloat16, bias=300 + torch.randn(5, 9)), with_lse=False)
    far = torch.arange(600) < 9
    slopes = torch.tensor([0.5, 0.3])
    check(batch(5, 600, dtype=torch.bfloat16, alibi_slopes=slopes, mask=far), with_lse=False)


def test_a_scale_over_1_does_not_overflow_half_precision_queries():
    call = batch(3, 4, dtype=torch.float16, scale=8.0, bias=torch.zeros(4).half())
    call |= {"q": torch.full_like(call["q"], 2**14), "k": call["k"].detach() * 2**-18}
    check(call, with_lse=False)


@pytest.mark.parametrize("dtype", SHARES, ids=str)
def test_minus_infinity_hides_whole_rows_and_whole_blocks(dtype):
    bias = torch.randn(3, 1030).to(dtype)
    bias[0], bias[1, :1024] = -math.inf, -math.inf
    check(batch(3, 1030, 1, dtype=dtype, bias=bias))


def test_the_lowest_bias_still_outweighs_a_hidden_key():
    q, v = torch.zeros(1, 3, 1, 3).to("npu"), torch.eye(3)[None, :, None].to("npu")
    bias = torch.full((3, 3), torch.finfo(torch.float32).min).to("npu")
    with compat.use_backend("ascend"):
        out, _ = attention(q, q, v, causal=True, bias=bias)
    expected = torch.ones(3, 3).tril() / torch.tensor([[1], [2], [3]])
    torch.testing.assert_close(out[0, :, 0].cpu(), expected)


@pytest.mark.parametrize(
    ("keys", "table"), [(17_501, "bias"), (17_501, "alibi_slopes"), (66_601, "mask")]
)
def test_long_rows_of_a_table_are_padded_to_whole_blocks(keys, table):
    tables = {"bias": torch.randn(3, keys), "alibi_slopes": torch.tensor([1e-3])}
    tables["mask"] = tables["bias"] > 0
    check(batch(3, keys, 1, heads=1, depth=2, causal=True) | {table: tables[table]})


def test_padding_may_hold_anything():
    call = batch(6, 7, seqused_q=torch.tensor([2, 6]), seqused_k=torch.tensor([7, 3]), causal=True)
    expected = results_of(attention_by_formula, widened(call), True)
    with torch.no_grad():
        call["q"][0, 2:], call["k"][1, 3:], call["v"][1, 3:] = math.nan, math.nan, math.nan
    with compat.use_backend("ascend"):
        actual = results_of(lambda **x: attention(**x, with_lse=True), on_the_npu(call), True)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("call", [batch(3, 0), batch(0, 3), packed([3, 0], [0, 2])])
def test_a_call_without_scores_launches_nothing(call):
    with compat.use_backend("ascend"), simulator.watch() as seen:
        run = lambda **given: attention(**given, dropout=0.5, with_lse=True)  # noqa: E731
        results = results_of(run, on_the_npu(call), True)
    assert (results.pop("lse") == -math.inf).all()
    assert not any(x.any() for x in results.values())
    assert not seen.vendor


# Dropout.

UNEQUAL = {"seqused_q": torch.tensor([40, 33, 38]), "seqused_k": torch.tensor([32, 31, 32])}


@pytest.mark.parametrize("chip", CHIPS[::2])
@pytest.mark.parametrize("most_scores", [2**28, 6000, 1000])
@pytest.mark.parametrize(
    "options",
    [{"causal": True}, UNEQUAL, {"alibi_slopes": torch.full((4,), 0.01)}],
    ids=["causal", "padded", "alibi"],
)
def test_dropout(monkeypatch, chip, most_scores, options):
    monkeypatch.setattr(_launches, "MOST_DROPOUT_SCORES", most_scores)
    monkeypatch.setattr(tiles, "ON_AN_ACCELERATOR", tiles.Limits(most_scores, least_rows=16))

    def attend(**given):
        return attention(**on_the_npu(given))

    with simulator.chip(chip), compat.use_backend("ascend"):
        torch.manual_seed(0)
        assert_dropout_is_right(attend, "npu", torch.float32, 1e-5, **options)


@pytest.mark.parametrize("call", [batch(2, 66_001, 1, 1, 1), packed([2, 1], [66_001, 3], heads=1)])
def test_backward_repeats_the_dropout_of_a_long_row(call):
    call = on_the_npu(call)
    with compat.use_backend("ascend"):
        out, _ = attention(**call, dropout=0.5)
    (grad,) = torch.autograd.grad(out.sum(), call["v"])
    # The result is linear in the values.
    torch.testing.assert_close((grad * call["v"]).sum(), out.sum(), rtol=1e-3, atol=1e-6)


def test_dropout_under_checkpointing_repeats_itself(small_launches):
    call = on_the_npu(packed([5, 9, 3], [4, 4, 8], dropout=0.4))

    def gradient(wrap):
        torch.manual_seed(3)
        attend = lambda q: attention(**call | {"q": q})[0].square()  # noqa: E731
        return torch.autograd.grad(wrap(attend, call["q"]).sum(), call["q"])

    again = gradient(lambda function, q: checkpoint(function, q, use_reentrant=False))
    torch.testing.assert_close(again, gradient(lambda function, q: function(q)))


def test_a_draw_between_launches_raises_and_gives_no_wrong_gradient(small_launches, monkeypatch):
    right, draws = torch_npu.npu_fusion_attention, iter([1, 2, 1])

    def interrupted(*args, **options):
        return [right(*args, **options) for _ in range(next(draws))][-1]

    monkeypatch.setattr(torch_npu, "npu_fusion_attention", interrupted)
    with pytest.raises(RuntimeError, match="another thread used this NPU's random generator"):
        attention(**on_the_npu(packed([1, 2, 3, 4, 5], [1, 2, 3, 4, 5], dropout=0.1)))


# What it declines.


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (batch(1, 1, softcap=1.0), "no cap"),
        (batch(1, 1, heads=257), "at most 256 heads"),
        (batch(1, 1, depth=769), "a depth of at most 768"),
        (batch(1, 1, depth=768, with_lse=True), "a depth of at most 768"),
        (batch(1, 1, bias=torch.ones(1, requires_grad=True)), "no gradient of a bias"),
        (batch(1, 2**20 + 1, 1, 1, 1), r"at most 2\^20 keys"),
        (batch(1, 2**19 + 1, 1, 1, 1, dropout=0.1), r"2\^19 with a table or dropout"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(call, reason):
    with compat.use_backend("ascend"), pytest.raises(compat.BackendError, match=reason):
        attention(**on_the_npu(call))


def test_the_limit_on_keys_is_for_one_sequence():
    call = on_the_npu(packed([1, 1], [2**19 + 1, 2**19], heads=1, depth=1))
    with compat.use_backend("ascend"), simulator.watch() as seen, torch.no_grad():
        attention(**call)
    assert seen.vendor == {"npu_fusion_attention": 2}


@pytest.mark.parametrize("chip", ["Ascend910B", "Ascend310P3"])
def test_older_chips_get_plain_torch(chip):
    with simulator.chip(chip):
        check(batch(3, 4), backend="portable")


def test_a_captured_graph_gets_plain_torch(monkeypatch):
    monkeypatch.setattr(torch.npu, "is_current_stream_capturing", lambda: True)
    check(batch(3, 4), backend="portable")


def test_a_torch_npu_without_the_gradient_gets_plain_torch(monkeypatch):
    monkeypatch.delattr(torch_npu, "npu_fusion_attention_grad")
    check(batch(3, 4), backend="portable")


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_one_compiled_graph_serves_any_lengths(dropout):
    def attend(q, starts):
        lengths = {"cu_seqlens_q": starts, "cu_seqlens_k": starts}
        return attention(q, q, q, causal=True, dropout=dropout, **lengths)[0]

    def results(function, call):
        torch.manual_seed(1)
        with simulator.watch() as seen:
            out = function(call["q"], call["cu_seqlens_q"])
            (grad,) = torch.autograd.grad(out.square().sum(), call["q"])
        assert seen.vendor == {"npu_fusion_attention": 1, "npu_fusion_attention_grad": 1}
        return out, grad

    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager", dynamic=True)
    for lengths, stance in ([4, 5], "default"), ([7, 7, 7], "fail_on_recompile"):
        call = on_the_npu(packed(lengths, lengths))
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(results(compiled, call), results(attend, call))
