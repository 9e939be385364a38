"""Our calls of torch's GPU kernels for attention, and of flash_attn's, over stand-ins on a CPU.

Torch's are registered under its own ops, so its dispatcher holds each call to the real schema.
"""

import math
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

import compat
from compat._base.torch_private import FLASH_ATTENTION_IS_RECENT
from compat._ops import all_ops
from compat._ops.attention.dot_product import attention
from compat.backends._shared.attention import flash, tiles
from compat.backends.upstream._libraries import flash_attn
from compat.dispatch import Draw, backends
from compat.dispatch._checking.parity import Case, mismatches

from ...ops.attention.formula import (
    OPTIONS,
    assert_dropout_is_right,
    assert_matches_formula,
    draw_call,
    seeded_options,
)
from . import flash_stand_in

pytestmark = pytest.mark.skipif(not FLASH_ATTENTION_IS_RECENT, reason="these are torch 2.7's ops")
launches = Counter()


def torchs_flash(q, k, v, cu_q, cu_k, most_q, most_k, dropout, causal, debug, *, scale, **options):
    launches["flash"] += 1
    window = options["window_size_left"], options["window_size_right"]
    lengths = cu_q, cu_k, most_q, most_k, options.get("seqused_k")
    scoring = scale, causal, *window, 0, None
    out, lse, state = flash_stand_in.forward(q, k, v, *lengths, dropout, *scoring)
    return out, lse, state.view(torch.uint64), torch.empty(0), torch.empty(0)


def torchs_flash_backward(*args, scale, window_size_left, window_size_right):
    *leading, dropout, causal, state, _ = args
    assert state.dtype == torch.uint64
    scoring = scale, causal, window_size_left, window_size_right, 0, None
    return tuple(flash_stand_in.backward(*leading, dropout, state.view(torch.int64), *scoring))


def efficient_scores(q, k, bias, causal, scale):
    scores = scale * q @ k.mT
    if bias is not None:
        assert bias.shape == scores.shape
        scores = scores + bias
    hidden = torch.ones(scores.shape[2:], dtype=torch.bool).triu(1) & causal
    return scores.masked_fill(hidden, -math.inf)


def check_efficient(*tensors):
    for x in (x for x in tensors if x is not None):
        assert (x.dtype, x.shape[:2], x.stride(3)) == (tensors[0].dtype, tensors[0].shape[:2], 1)
        assert all(n % 8 == 0 for n in (x.storage_offset(), *x.stride()[:3]))


def torchs_efficient(q, k, v, bias, with_lse, dropout=0, causal=False, *, scale):
    launches["efficient"] += 1
    check_efficient(q, k, v, bias)
    scores = efficient_scores(q.float(), k.float(), bias, causal, scale)
    lse = scores.logsumexp(-1).nan_to_num(neginf=0)
    out = ((scores - lse[..., None]).exp() @ v.float()).to(q.dtype)
    padded = torch.nn.functional.pad(lse, (0, -lse.shape[2] % 32), value=math.inf)
    return out, padded, torch.empty(()).long(), torch.empty(()).long()


def torchs_efficient_backward(grad, q, k, v, bias, out, lse, *settings, scale):
    check_efficient(q, k, v, bias, grad, out)
    assert out.transpose(1, 2).is_contiguous()
    assert lse.is_contiguous()
    assert lse.shape[2] % 32 == 0
    causal = len(settings) == 5 and settings[4]

    def objective(q, k, v):
        scores = efficient_scores(q, k, bias, causal, scale)
        weights = (scores - lse[:, :, : q.shape[2], None]).exp()
        return ((weights @ v - weights.sum(-1, keepdim=True) * out) * grad).sum()

    grads = flash_stand_in.gradients(objective, q, k, v)
    return *[x.to(q.dtype) for x in grads], None


class Interface:
    """The four functions of flash_attn 2.8 that we call."""

    def _flash_attn_forward(self, q, k, v, **options):
        lengths = {"cu_seqlens_q": None, "cu_seqlens_k": None}
        most = {"max_seqlen_q": q.shape[1], "max_seqlen_k": k.shape[1]}
        return self._flash_attn_varlen_forward(q, k, v, **lengths, **most, **options)

    def _flash_attn_varlen_forward(self, q, k, v, return_softmax, seqused_k=None, **options):
        launches["flash_attn"] += 1
        lengths, dropout, scoring = self._sorted(**options)
        out, lse, state = flash_stand_in.forward(q, k, v, *lengths, seqused_k, dropout, *scoring)
        return out, lse, None, state

    def _flash_attn_backward(self, dout, q, k, *tensors, **options):
        lengths = {"cu_seqlens_q": None, "cu_seqlens_k": None}
        most = {"max_seqlen_q": q.shape[1], "max_seqlen_k": k.shape[1]}
        self._flash_attn_varlen_backward(dout, q, k, *tensors, **lengths, **most, **options)

    def _flash_attn_varlen_backward(self, *tensors, deterministic, rng_state, **options):
        lengths, dropout, scoring = self._sorted(**options)
        grads = flash_stand_in.backward(*tensors[:6], *lengths, dropout, rng_state, *scoring)
        for buffer, grad in zip(tensors[6:], grads, strict=True):
            buffer.copy_(grad)

    def _sorted(
        self,
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        dropout_p,
        softmax_scale,
        causal,
        window_size_left,
        window_size_right,
        softcap,
        alibi_slopes,
    ):
        scoring = softmax_scale, causal, window_size_left, window_size_right, softcap, alibi_slopes
        return (cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k), dropout_p, scoring


@pytest.fixture(scope="module", autouse=True)
def _torchs_gpu_kernels_on_a_cpu():
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", torchs_flash, "CPU")
        library.impl("_flash_attention_backward", torchs_flash_backward, "CPU")
        library.impl("_scaled_dot_product_efficient_attention", torchs_efficient, "CPU")
        library.impl(
            "_scaled_dot_product_efficient_attention_backward", torchs_efficient_backward, "CPU"
        )
        yield


@pytest.fixture
def offer(add_backend, monkeypatch):
    """Has a GPU backend's two kernels, with their limits, take CPU tensors first."""
    monkeypatch.setattr(flash, "runs_on", lambda device: True)
    monkeypatch.setattr(tiles, "ON_A_CPU", tiles.Limits(scores=2000, least_rows=16))
    monkeypatch.setitem(vars(flash_attn), "reason", None)
    modules = {"": SimpleNamespace(__version__="2.8.3.post1"), "flash_attn_interface": Interface()}
    monkeypatch.setattr(flash_attn, "_modules", modules)
    launches.clear()

    def offer(name):
        kernels = backends()[name].kernels
        on_a_cpu = add_backend("gpu")
        on_a_cpu.kernels.update({op: kernels[op] for op in ("attention", "attention_backward")})

    return offer


def served_by(function, *args, **options):
    with compat.trace() as trace:
        function(*args, **options)
    return {call.backend for call in trace.calls}


EVERY_TABLE = {"bias", "fixed_bias", "mask", "alibi", "fixed_alibi"}
TAKEN = {
    "flash_attn": ("upstream", EVERY_TABLE - {"fixed_alibi"} | {"top_left", "scale"}),
    "flash": ("aten", EVERY_TABLE | {"top_left", "scale", "softcap"}),
    "efficient": ("aten", {"bias", "alibi", "softcap"}),
}


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("kernel", TAKEN)
def test_seeded_combinations(offer, kernel, seed):
    name, left_out = TAKEN[kernel]
    offer(name)
    options = seeded_options(seed, [each for each in OPTIONS if each not in left_out]) | {"lse"}
    is_wide = kernel == "efficient" and (seed % 2 or not options & EVERY_TABLE)
    call = draw_call(options, seed, torch.float32 if is_wide else torch.float16)
    share = 1e-5 if is_wide else 2**-8
    assert served_by(assert_matches_formula, attention, call, True, share) == {"gpu"}
    assert set(launches) <= {kernel}


@pytest.mark.parametrize("name", ["aten", "upstream"])
@pytest.mark.parametrize("op", ["attention", "attention_backward"])
def test_the_parity_samples(offer, monkeypatch, name, op):
    offer(name)
    monkeypatch.setattr(
        "compat.dispatch._checking.compare.device_of", lambda args: torch.device("cuda")
    )
    passed = []
    for sample, make in all_ops()[op].samples.items():
        if served_by(all_ops()[op].function, *make(Draw(torch.bfloat16))) == {"gpu"}:
            assert list(mismatches(Case(all_ops()[op], sample, "gpu", torch.bfloat16))) == []
            passed.append(sample)
    assert {"plain", "more_queries", "packed_causal", "packed_with_gaps"} <= set(passed)


@pytest.mark.parametrize("name", ["aten", "upstream"])
@pytest.mark.parametrize("window", [(1, -1), (-1, 4), (3, 3)])
def test_a_window_over_many_more_queries_than_keys(offer, name, window):
    offer(name)
    q, k, v = (torch.randn(2, n, 2, 8).half().requires_grad_() for n in (20, 3, 3))
    assert_matches_formula(attention, {"q": q, "k": k, "v": v, "window": window}, True, 2**-8)
    assert launches.total() == 1


@pytest.mark.parametrize("name", ["aten", "upstream"])
def test_single_queries_among_empty_sequences(offer, name):
    offer(name)
    q, k = torch.randn(2, 4, 8).half().requires_grad_(), torch.randn(9, 2, 8).half()
    starts = {
        "cu_seqlens_q": torch.tensor([0, 1, 1, 2]),
        "cu_seqlens_k": torch.tensor([0, 3, 5, 9]),
    }
    assert_matches_formula(attention, {"q": q, "k": k, "v": k, **starts}, True, 2**-8)
    assert launches.total() == 1


@pytest.mark.parametrize("name", ["aten", "upstream"])
def test_dropout(offer, name):
    offer(name)
    assert served_by(assert_dropout_is_right, attention, "cpu", torch.float16, 2**-9) == {"gpu"}


def test_a_cache_is_read_where_it_lies(offer, monkeypatch):
    offer("upstream")
    given = []
    forward = flash_stand_in.forward
    monkeypatch.setattr(
        flash_stand_in, "forward", lambda *args: given.extend(args) or forward(*args)
    )
    q, cache = torch.randn(2, 1, 4, 8).half(), torch.randn(2, 50, 2, 8).half()
    attention(q, cache, cache, causal=True, seqused_k=torch.tensor([7, 30]))
    assert given[1].data_ptr() == cache.data_ptr()


def test_a_graph_being_captured_gets_the_greatest_possible_lengths(offer, monkeypatch):
    offer("upstream")
    for module in ("compat._ops.attention.lengths", flash.__name__):
        monkeypatch.setattr(f"{module}.is_capturing", lambda device: True)
    monkeypatch.setattr("compat.backends._shared.attention.sequences.host_values", None)
    assert_matches_formula(
        attention, draw_call({"packed", "causal"}, 3, torch.float16), True, 2**-8
    )


@pytest.mark.parametrize("options", [set(), {"grouped"}, {"top_left"}, {"value_depth"}], ids=str)
def test_a_plain_call_goes_to_torchs_public_function(offer, options):
    offer("aten")
    call = draw_call(options, 1, torch.float16)
    call |= {name: call[name].detach().repeat(1, 1, 1, 8).requires_grad_() for name in "qkv"}
    assert served_by(assert_matches_formula, attention, call, False, 2**-7) == {"gpu"}
    assert not launches


def test_torchs_public_function_is_given_aligned_rows(offer, monkeypatch):
    def checking(*args, **options):
        check_efficient(*args[:3])
        launches["public"] += 1
        return torch.nn.functional.scaled_dot_product_attention(*args, **options)

    offer("aten")
    kernel = "compat.backends.aten.attention.dot_product"
    monkeypatch.setattr(f"{kernel}.scaled_dot_product_attention", checking)
    q = torch.randn(2, 5, 2, 9).half()[..., 1:].requires_grad_()
    assert_matches_formula(attention, {"q": q, "k": q, "v": q}, False, 2**-7)
    assert launches == {"public": 1}


@pytest.mark.parametrize(
    ("name", "options", "dtype", "reason"),
    [
        ("upstream", set(), torch.float32, "no float32 kernel"),
        ("upstream", {"mask"}, torch.float16, "no bias or mask"),
        ("upstream", {"top_left"}, torch.float16, "bottom right"),
        ("upstream", {"alibi"}, torch.float16, "slopes without a gradient"),
        ("aten", {"softcap"}, torch.float16, "no cap"),
        ("aten", {"bias"}, torch.float32, "no gradient of a bias"),
        ("aten", set(), torch.float64, "no float64 kernel"),
    ],
)
def test_what_a_kernel_lacks_is_declined(offer, name, options, dtype, reason):
    offer(name)
    with compat.use_backend("gpu"), pytest.raises(compat.BackendError, match=reason):
        attention(**draw_call(options, 1, dtype))
