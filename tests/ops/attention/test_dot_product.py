"""Dot-product attention against a float64 formula and hand-worked cases."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import compat
from compat._ops.attention.dot_product import attention, attention_backward
from compat.backends._shared.attention import tiles
from compat.backends.reference.attention import dot_product as reference

from .formula import (
    OPTIONS,
    assert_dropout_is_right,
    assert_matches_formula,
    attention_by_formula,
    draw_call,
    moved,
    results_of,
    seeded_options,
    widened,
)
from .measure_memory import options_for, peak_mib

# One rounding of the result. The slopes and the sinks are in float32 beside float64 too.
SHARES = {torch.float64: 1e-7, torch.float32: 1e-5, torch.bfloat16: 2**-7, torch.float16: 2**-10}
WITH_BACKWARD_ALONE = *OPTIONS[: OPTIONS.index("window") + 1], "fixed_alibi", "softcap"


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "ON_A_CPU", tiles.Limits(scores=150, least_rows=3))
    monkeypatch.setattr(reference, "_SCORES_IN_A_BLOCK", 600)


@pytest.mark.verifies("attention")
@pytest.mark.parametrize("option", ["none", *OPTIONS])
def test_each_option_alone(backend, option):
    for seed in range(2):
        call = draw_call({option}, seed)
        assert_matches_formula(attention, call, option == "lse", SHARES[torch.float32])


@pytest.mark.parametrize("seed", range(40))
def test_seeded_combinations(backend, seed):
    options, dtype = seeded_options(seed), list(SHARES)[seed % 4]
    call = draw_call(options, seed, dtype)
    assert_matches_formula(attention, call, "lse" in options, SHARES[dtype])


@pytest.mark.parametrize("seed", range(100, 130))
def test_seeded_combinations_in_many_tiles(backend, small_tiles, seed):
    # Half of the calls keep to what a fused kernel takes.
    options = seeded_options(seed) - ({"softcap", "bias", "alibi"} if seed % 2 else set())
    assert_matches_formula(attention, draw_call(options, seed), "lse" in options, 1e-5)


@pytest.mark.only_backend("cpu")
@pytest.mark.parametrize("seed", range(12))
def test_torchs_kernel_in_bfloat16_and_without_groups(backend, monkeypatch, seed):
    kernel = "compat.backends.cpu.attention.dot_product"
    monkeypatch.setattr(f"{kernel}._NATIVE_DTYPES", (torch.bfloat16,))
    monkeypatch.setattr(f"{kernel}._TorchKernel.takes_groups", False)
    options = seeded_options(seed) - {"softcap", "bias", "alibi"} | {"grouped"}
    call = draw_call(options, seed, torch.bfloat16)
    assert_matches_formula(attention, call, "lse" in options, 2**-5)


@pytest.mark.parametrize(
    ("queries", "keys", "options", "seen"),
    [
        (2, 4, {"causal": True}, ["1110", "1111"]),
        (2, 4, {"causal": True, "bottom_right": False}, ["1000", "1100"]),
        (4, 2, {"causal": True}, ["00", "00", "10", "11"]),
        (4, 2, {"causal": True, "bottom_right": False}, ["10", "11", "11", "11"]),
        (3, 5, {"window": (1, 1)}, ["01110", "00111", "00011"]),
        (4, 2, {"window": (1, 0), "bottom_right": False}, ["10", "11", "01", "00"]),
        (3, 3, {"window": (1, 5), "causal": True}, ["100", "110", "011"]),
    ],
)
def test_which_keys_a_query_sees(backend, queries, keys, options, seen):
    q, k = torch.zeros(1, queries, 1, 3), torch.ones(1, keys, 1, 3)
    out, lse = attention(q, k, torch.eye(keys)[None, :, None], **options, with_lse=True)
    seen = torch.tensor([[float(digit) for digit in row] for row in seen])
    torch.testing.assert_close(out[0, :, 0], seen / seen.sum(1, keepdim=True).clamp(min=1))
    torch.testing.assert_close(lse[0, 0], seen.sum(1).log())


def test_the_cap_comes_before_the_bias_and_alibi(backend):
    q, k = torch.tensor([[[[2.0]]]]), torch.tensor([[[[4.0]], [[-1.0]]]])
    options = {"bias": torch.tensor([5.0, 0]), "alibi_slopes": torch.tensor([0.25])}
    _, lse = attention(q, k, k, scale=0.5, softcap=2.0, **options, with_lse=True)
    scores = 2 * math.tanh(2) + 5 - 0.25, 2 * math.tanh(-0.5)
    assert lse.item() == pytest.approx(math.log(sum(map(math.exp, scores))))


@pytest.mark.parametrize("learns", [False, True])
def test_a_bias_of_minus_infinity_hides_keys_and_whole_rows(backend, learns):
    call = draw_call({"grouped"}, 4)
    bias = torch.randn(call["q"].shape[1], call["k"].shape[1])
    bias[bias < 0], bias[0] = -math.inf, -math.inf
    assert_matches_formula(attention, call | {"bias": bias.requires_grad_(learns)}, True, 1e-5)


@pytest.mark.parametrize("options", [set(), {"packed", "causal"}, {"softcap", "sinks"}], ids=str)
def test_padding_may_hold_anything(backend, options):
    call = draw_call({"padded", *options}, 5)
    expected = results_of(attention_by_formula, widened(call), True)
    for name in "qkv":
        side = "q" if name == "q" else "k"
        unused = _unused_rows(call[name], call.get(f"cu_seqlens_{side}"), call[f"seqused_{side}"])
        call[name] = call[name].detach().index_put((unused,), torch.tensor(math.nan))
        call[name].requires_grad_()
    assert call["k"].isnan().any()
    actual = results_of(lambda **given: attention(**given, with_lse=True), call, True)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def _unused_rows(x, starts, used):
    if starts is None:
        return torch.arange(x.shape[1]) >= used[:, None]
    slots = starts.diff()
    places = torch.arange(len(x)) - starts[:-1].repeat_interleave(slots)
    return places >= used.repeat_interleave(slots)


@pytest.mark.parametrize(
    ("q_shape", "k_shape", "starts"),
    [
        ((0, 3), (0, 4), {}),
        ((2, 0), (2, 4), {}),
        ((2, 3), (2, 0), {}),
        ((0,), (0,), {"cu_seqlens_q": ints(0), "cu_seqlens_k": ints(0)}),
        ((3,), (0,), {"cu_seqlens_q": ints(0, 3, 3), "cu_seqlens_k": ints(0, 0, 0)}),
    ],
)
def test_empty_inputs_give_zeros(backend, q_shape, k_shape, starts):
    q, k = (torch.randn(*shape, 2, 4, requires_grad=True) for shape in (q_shape, k_shape))
    out, lse = attention(q, k, k, causal=True, dropout=0.5, **starts, with_lse=True)
    assert torch.equal(out, torch.zeros_like(q))
    assert (lse == -math.inf).all()
    grads = torch.autograd.grad(out.sum(), [q, k])
    torch.testing.assert_close(grads, (torch.zeros_like(q), torch.zeros_like(k)))


def test_large_scores_do_not_overflow(backend):
    q = torch.tensor([300.0, -300.0], dtype=torch.float16).view(1, 2, 1, 1).requires_grad_()
    out, lse = attention(q, q, q, with_lse=True)
    assert out.flatten().tolist() == [300, -300]
    assert lse.flatten().tolist() == [90000, 90000]
    assert torch.autograd.grad(out.sum(), q)[0].flatten().tolist() == [1, 1]


@pytest.mark.parametrize("learns", [False, True])
def test_strided_inputs_and_gradients(backend, learns):
    call = draw_call({"causal", "value_depth", "bias" if learns else "fixed_bias"}, 2)
    reversed_axes = moved(call, lambda x: x.mT.contiguous().mT)
    assert reversed_axes["q"].stride(3) != 1
    assert_matches_formula(attention, reversed_axes, True, 1e-5)
    out, _ = attention(**reversed_axes)
    assert out.is_contiguous()
    expected = attention_by_formula(**(wide := widened(call)))[0]
    torch.testing.assert_close(
        torch.autograd.grad(out.sum(), reversed_axes["k"])[0],
        torch.autograd.grad(expected.sum(), wide["k"])[0].float(),
    )


@pytest.mark.parametrize("strides", [(1, 1, 1, 1), (3, 2, 1, 1), (0, 1, 0, 1), (9, 0, 0, 1)])
@pytest.mark.parametrize("with_lse", [False, True])
def test_overlapping_and_expanded_inputs(backend, strides, with_lse):
    def overlapping(x):
        return torch.randn(99).as_strided(x.shape, strides)

    call = moved({"q": Q.clone().requires_grad_(), "k": Q, "v": Q}, overlapping)
    assert_matches_formula(attention, call, with_lse, 1e-5)
    assert_matches_formula(attention, call | {"bias": overlapping(Q.mT[:, :4, :5, :1])}, True, 1e-5)


@pytest.mark.parametrize("huge", [torch.finfo().min, -1e9, 1e12])
@pytest.mark.parametrize("learns", [False, True])
def test_a_huge_bias_on_a_whole_row_gives_the_mean_and_its_gradients(backend, huge, learns):
    def softmax_in_float32(q, k, v, bias):
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[3] ** 0.5 + bias
        return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v), None

    bias = torch.zeros(5, 7)
    bias[1], bias[2, 3:] = huge, -abs(huge)
    sizes = {"q": 5, "k": 7, "v": 7}
    call = {name: torch.randn(2, n, 2, 8, requires_grad=True) for name, n in sizes.items()}
    call["bias"] = bias.requires_grad_(learns)
    actual, expected = (results_of(each, call, False) for each in (attention, softmax_in_float32))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tokens", [1, 3, 7, 15, 16, 19])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"with_lse": True}], ids=str)
def test_nan_in_a_query_reaches_its_own_result_alone(backend, tokens, options):
    q, k = torch.randn(2, 1, tokens, 1, 4)
    q[0, -1, 0, 0] = math.nan
    is_nan = attention(q, k, k, **options)[0].isnan().all(-1).flatten()
    assert is_nan.tolist() == [False] * (tokens - 1) + [True]


@pytest.mark.parametrize("options", [{}, {"causal": True, "softcap": 2.0}], ids=str)
def test_dropout(backend, small_tiles, options):
    assert_dropout_is_right(attention, "cpu", torch.float32, 1e-5, **options)


def test_dropout_under_checkpointing_repeats_itself(backend):
    def gradient(wrap):
        torch.manual_seed(3)
        q = torch.randn(2, 9, 2, 4, requires_grad=True)
        return torch.autograd.grad(wrap(lambda x: attention(x, x, x, dropout=0.4)[0], q).sum(), q)

    again = gradient(lambda function, q: checkpoint(function, q, use_reentrant=False))
    torch.testing.assert_close(again, gradient(lambda function, q: function(q)))


@pytest.mark.verifies("attention_backward")
@pytest.mark.parametrize("seed", range(12))
def test_backward_alone_gives_the_formulas_gradients(backend, seed):
    call = draw_call(seeded_options(seed, WITH_BACKWARD_ALONE), seed)
    out, lse = attention_by_formula(**(wide := widened(call)))
    grad = torch.randn_like(out)
    expected = torch.autograd.grad(out, [wide[name] for name in "qkv"], grad)
    lse = lse.where(lse.isfinite(), math.inf) if seed % 2 else lse
    with torch.inference_mode(seed % 3 == 0):
        actual = attention_backward(grad.float(), out=out.float(), lse=lse.float(), **call)
    torch.testing.assert_close(actual, [x.float() for x in expected], rtol=1e-4, atol=1e-5)


def test_backward_by_parts_of_the_keys_adds_up_to_the_whole(backend):
    q, k, v = (torch.randn(2, n, 2, 6, dtype=torch.float64, requires_grad=True) for n in (5, 9, 9))
    out, lse = attention_by_formula(q, k, v)
    grad = torch.randn_like(out)
    parts = [
        attention_backward(grad, q, k[:, part], v[:, part], out, lse)
        for part in (slice(0, 4), slice(4, 9))
    ]
    of_q, of_k, of_v = zip(*parts, strict=True)
    actual = sum(of_q), torch.cat(of_k, 1), torch.cat(of_v, 1)
    torch.testing.assert_close(actual, torch.autograd.grad(out, [q, k, v], grad))


def test_autocast_casts_as_it_does_for_torchs_attention(backend):
    q, k = torch.randn(1, 3, 2, 4, requires_grad=True), torch.randn(1, 5, 2, 4).bfloat16()
    with torch.autocast("cpu"):
        out, lse = attention(q, k, k, with_lse=True)
        out.sum().backward()
    assert (out.dtype, lse.dtype, q.grad.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert torch.equal(out, attention(q.bfloat16(), k, k)[0])


@pytest.mark.only_backend("reference")
def test_the_reference_has_second_derivatives(backend):
    q, k = (torch.randn(1, n, 1, 2, dtype=torch.float64, requires_grad=True) for n in (3, 2))
    assert torch.autograd.gradgradcheck(lambda q, k: attention(q, k, k, causal=True)[0], (q, k))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("options", [{}, {"causal": True, "seqused_k": ints(3, 7)}], ids=str)
def test_a_gradient_for_each_sample(backend, options):
    k, samples = torch.randn_like(K).double(), torch.randn(3, *Q.shape).double()

    def gradient(function):
        return torch.func.grad(lambda q: function(q, k, k, **options)[0].square().sum())

    expected = torch.stack([gradient(attention_by_formula)(q) for q in samples])
    torch.testing.assert_close(torch.vmap(gradient(attention))(samples), expected)


def test_one_compiled_graph_serves_any_lengths():
    @torch.compile(fullgraph=True, backend="aot_eager", dynamic=True)
    def attend(q, starts):
        return attention(q, q, q, causal=True, cu_seqlens_q=starts, cu_seqlens_k=starts)[0]

    for starts, stance in (ints(0, 4, 9), "default"), (ints(0, 7, 7, 12), "fail_on_recompile"):
        q = torch.randn(starts[-1], 2, 6, dtype=torch.float64, requires_grad=True)
        with torch.compiler.set_stance(stance):
            out = attend(q, starts)
        lengths = {"cu_seqlens_q": starts, "cu_seqlens_k": starts}
        expected, _ = attention_by_formula(q, q, q, causal=True, **lengths)
        torch.testing.assert_close(out, expected)
        torch.testing.assert_close(*[torch.autograd.grad(x.sum(), q) for x in (out, expected)])
    with pytest.raises(ValueError, match="cu_seqlens_q adds up to 11, but q has 12"):
        attend(q, ints(0, 7, 7, 11))


@pytest.mark.parametrize("name", options_for(0))
def test_memory_stays_far_below_the_square_of_the_tokens(backend, monkeypatch, name):
    tokens = 2048
    monkeypatch.setattr(tiles, "ON_A_CPU", tiles.Limits(scores=2**16, least_rows=32))
    monkeypatch.setattr(reference, "_SCORES_IN_A_BLOCK", 2**16)
    one_table_of_scores = tokens**2 * 4 / 2**20
    assert 0 < peak_mib(tokens, 4, options_for(tokens)[name]) < one_table_of_scores / 4


@pytest.mark.parametrize("name", ["bias", "mask"])
def test_an_expanded_table_is_never_copied_whole(name):
    row = torch.randn(1024).half() if name == "bias" else torch.randn(1024) > 0
    assert peak_mib(1024, 4, {name: row.expand(1024, -1)}) < 2


class Attend(torch.nn.Module):
    def forward(self, q, k, starts, options):
        return attention(q, k, k, cu_seqlens_q=starts, cu_seqlens_k=starts, **options)[0]


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"causal": True, "bottom_right": False}])
def test_an_exported_program_serves_any_batch_and_lengths(options):
    batch, queries, keys = torch.export.dims("batch", "queries", "keys")
    sizes = {0: batch, 1: queries}, {0: batch, 1: keys}, None, dict.fromkeys(options)
    program = torch.export.export(
        Attend(), (Q, K.repeat(1, 1, 2, 1), None, options), dynamic_shapes=sizes, strict=False
    )
    q = torch.randn(3, 20, 4, 8)
    expected, _ = attention_by_formula(q.double(), q.double(), q.double(), **options)
    torch.testing.assert_close(program.module()(q, q, None, options), expected.float())


def test_an_exported_program_serves_any_number_of_packed_sequences():
    tokens, bounds = torch.export.dims("tokens", "bounds", min=3)
    sizes = {0: tokens}, {0: tokens}, {0: bounds}, {}
    example = Q[0], Q[1].clone(), ints(0, 2, 3, 5), {}
    program = torch.export.export(Attend(), example, dynamic_shapes=sizes, strict=False)
    q, starts = torch.randn(9, 4, 8), ints(0, 1, 4, 4, 9)
    expected, _ = attention_by_formula(*[q.double()] * 3, cu_seqlens_q=starts, cu_seqlens_k=starts)
    torch.testing.assert_close(program.module()(q, q, starts, {}), expected.float())


def test_shapes_alone_need_no_lengths():
    q, starts = torch.empty(9, 2, 4, device="meta"), torch.empty(3, device="meta").int()
    assert attention(q, q, q, cu_seqlens_q=starts, cu_seqlens_k=starts)[0].shape == q.shape
    with torch._subclasses.FakeTensorMode():
        q, starts = torch.empty(9, 2, 4), torch.empty(3).int()
        assert attention(q, q, q, cu_seqlens_q=starts, cu_seqlens_k=starts)[0].shape == q.shape


def test_shadow_compares_all_but_the_calls_with_dropout():
    call = draw_call({"packed", "window"}, 1)
    with compat.shadow() as report:
        attention(**call, with_lse=True)
        attention(**call, dropout=0.5)
    assert (report.calls_checked, report.calls_skipped, report.mismatches) == (1, 1, [])


Q, K = torch.zeros(2, 5, 4, 8), torch.zeros(2, 7, 2, 8)
BATCHED = {"q": Q, "k": K, "v": K}
PACKED = {
    "q": Q[0],
    "k": K[0],
    "v": K[0],
    "cu_seqlens_q": ints(0, 2, 5),
    "cu_seqlens_k": ints(0, 3, 7),
}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (BATCHED | {"k": K.half()}, TypeError, "q, k and v must have one dtype"),
        (BATCHED | {"v": K.to("meta")}, ValueError, "v on meta"),
        (BATCHED | {"q": Q.long()}, TypeError, "q must have dtype"),
        (BATCHED | {"q": Q[:, :, :3]}, ValueError, "k's 2 heads must divide q's 3"),
        (BATCHED | {"k": K[..., :4]}, ValueError, r"k must have shape \[2, keys, heads, 8\]"),
        (BATCHED | {"v": K[:, :6]}, ValueError, r"v must have shape \[2, 7, 2, depth\]"),
        (BATCHED | {"v": K[..., :0]}, ValueError, "need a depth"),
        (BATCHED | {"scale": math.nan}, ValueError, "scale must be finite"),
        (BATCHED | {"scale": torch.ones((), requires_grad=True)}, TypeError, "gets no gradient"),
        (BATCHED | {"softcap": -1}, ValueError, "softcap must be positive"),
        (BATCHED | {"dropout": 1}, ValueError, "dropout must be at least 0 and under 1"),
        (BATCHED | {"window": 3}, ValueError, "window's size must be a pair"),
        (BATCHED | {"window": (-2, 0)}, ValueError, "window must be at least -1"),
        (BATCHED | {"bias": torch.zeros(5, 6)}, ValueError, "bias must broadcast"),
        (BATCHED | {"mask": torch.zeros(5, 7)}, TypeError, "mask must have dtype bool"),
        (BATCHED | {"alibi_slopes": torch.ones(2)}, ValueError, "alibi_slopes must have shape"),
        (BATCHED | {"sinks": torch.ones(2)}, ValueError, "sinks must have shape"),
        (BATCHED | {"seqused_k": ints(3, 8)}, ValueError, r"seqused_k\[1\] is 8"),
        (BATCHED | {"seqused_q": ints(-1, 2)}, ValueError, r"seqused_q\[0\] is -1"),
        (PACKED | {"cu_seqlens_k": None}, ValueError, "both cu_seqlens_q and cu_seqlens_k"),
        (PACKED | {"cu_seqlens_q": ints(0, 6, 5)}, ValueError, "cu_seqlens_q .* falls from 6 to 5"),
        (PACKED | {"cu_seqlens_k": ints(0, 3, 8)}, ValueError, "cu_seqlens_k adds up to 8"),
        (PACKED | {"cu_seqlens_k": ints(0, 3, 6)}, ValueError, "cu_seqlens_k adds up to 6"),
        (PACKED | {"cu_seqlens_q": ints(1, 2, 5)}, ValueError, "cu_seqlens_q must start at 0"),
        (PACKED | {"cu_seqlens_q": ints()}, ValueError, "cu_seqlens_q must start at 0"),
        (PACKED | {"cu_seqlens_k": ints(0, 7)}, ValueError, r"cu_seqlens_k must have shape \[3\]"),
        (PACKED | {"cu_seqlens_q": [0, 2, 5]}, TypeError, "cu_seqlens_q must be a torch.Tensor"),
        (PACKED | {"cu_seqlens_q": torch.zeros(3)}, TypeError, "cu_seqlens_q must have dtype int"),
        (PACKED | {"bias": torch.zeros(3, 3)}, ValueError, "bias must broadcast"),
        (PACKED | {"q": Q}, ValueError, r"q must have shape \[queries, heads, depth\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        attention(**call)
