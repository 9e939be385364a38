"""The calls, waits and memory of attention, on the vendor's kernel and in plain torch."""

import pytest
import torch
from attention_calls import batch, on_the_npu, packed
from costs import measure
from torch_npu import simulator
from torch_npu._calls.attention import kernels
from torch_npu._device.random import new_generator

import compat
from compat._bench.workloads import vendor
from compat._ops.attention.dot_product import attention
from compat.backends._shared.attention import plain, tiled, tiles

from ....ops.attention.formula import assert_dropout_is_right

pytestmark = [
    pytest.mark.usefixtures("unchecked"),
    pytest.mark.filterwarnings("ignore::compat.FallbackWarning"),
]
LAYERS, TOKENS = 24, 32_768


@pytest.fixture(autouse=True)
def _generators_on_the_device(monkeypatch):
    monkeypatch.setattr(plain, "Generator", new_generator)


def stack(lengths, **options):
    """Counts a pass of many layers that share new lengths, after another has made the mask."""
    attention(**on_the_npu(batch(2, 2, causal=True)))
    call = on_the_npu(packed(lengths, lengths, **options))
    call["cu_seqlens_k"], x = call["cu_seqlens_q"], call["q"]
    with simulator.watch() as seen:
        for _ in range(LAYERS):
            x, _ = attention(**call | {"q": x})
        if x.requires_grad:
            x.backward(x.detach())
    assert not seen.ai_cpu
    return seen


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": (3, 1), "dropout": 0.1}])
def test_a_packed_stack_waits_once(options):
    seen = stack([5, 0, 17, 9 + len(options)], **options)
    assert seen.vendor == {"npu_fusion_attention": LAYERS, "npu_fusion_attention_grad": LAYERS}
    assert (seen.waits, seen.uploads) == (1, 1)
    assert seen.aten.total() <= 12 * LAYERS  # Allocations and the sums of autograd are among them.


def test_inference_mode_waits_twice_in_each_layer():
    with torch.inference_mode():  # Torch does not count the writes to its tensors.
        assert stack([5, 17, 3]).waits == 2 * LAYERS


def test_a_batched_call_is_one_launch_with_no_wait_or_upload():
    call = on_the_npu(batch(40, 40, causal=True))
    attention(**call)
    with simulator.watch() as seen:
        attention(**call)
    assert seen.vendor == {"npu_fusion_attention": 1}
    assert (seen.waits, seen.uploads) == (0, 0)
    assert seen.aten.total() <= 3


@pytest.mark.parametrize(("dropout", "waits"), [(0.0, 1), (0.1, 1 + 2 * LAYERS)])
def test_plain_torch_waits_for_the_lengths_and_for_dropouts_seed(dropout, waits):
    with compat.use_backend("portable"):
        for lengths in [5, 17], [3, 0, 9, 4]:
            assert stack(lengths, causal=True, softcap=5.0, dropout=dropout).waits == waits


def test_plain_torch_drops_rightly():
    with compat.use_backend("portable"):
        assert_dropout_is_right(attention, "npu", torch.float32, 1e-5, softcap=2.0)


SLOPES, BIAS = torch.tensor([0.01]), torch.zeros(TOKENS)
# Each has its options, and whether it goes by tiles of scores.
LONG_CALLS = {
    "plain": ({}, False),
    "causal": ({"causal": True}, False),
    "window": ({"window": (256, 0)}, False),
    "packed": ({}, False),
    "dropout": ({"dropout": 0.1}, False),
    "packed with dropout": ({"dropout": 0.1}, False),
    "every table": (
        {"alibi_slopes": SLOPES, "bias": BIAS, "mask": BIAS == 0, "causal": True},
        True,
    ),
    "cap": ({"softcap": 30.0, "dropout": 0.1, "causal": True}, True),
}


def peak_of(name):
    options = LONG_CALLS[name][0] | {"heads": 1, "depth": 64}
    if "packed" in name:
        lengths = [TOKENS // 16 - 1, 3 * TOKENS // 16, 3 * TOKENS // 4 + 1]
        call = on_the_npu(packed(lengths, lengths, **options))
    else:
        call = on_the_npu(batch(TOKENS, TOKENS, 1, **options))
    with compat.trace() as trace:
        costs = measure(lambda: attention(**call), backward=True, backend=None)
    assert [each.backend for each in trace.calls] == ["portable" if name == "cap" else "ascend"]
    return costs.peak


@pytest.mark.parametrize("name", LONG_CALLS)
def test_32768_tokens_of_one_head_train_within_1_gib(monkeypatch, name):
    # The vendor's arithmetic takes no memory of the device, and would take the host a minute.
    monkeypatch.setattr(kernels, "_blocks", lambda *_, **__: ())
    _, has_tiles = LONG_CALLS[name]
    if has_tiles:  # So would all of the tiles, of which the last is the largest.
        monkeypatch.setattr(tiled, "tiles_of", lambda *args: [*tiles.tiles_of(*args)][-1:])
    assert 0 < peak_of(name) < (768 if has_tiles else 128)


def test_the_benchmark_compares_calls_that_give_the_same_result(monkeypatch):
    monkeypatch.setattr("compat._bench.workloads.transformer.TOKENS", 32)
    contests = list(vendor._attention_contests())
    assert len(contests) == 2
    for contest in contests:
        (direct,) = contest.peers.values()
        torch.testing.assert_close(contest.compat(), direct()[0])
