"""flash_attn and xformers give on the device what they give on the CPU."""

import warnings

import pytest
import torch

import compat
from compat import flash_attn_interface as release_3
from compat._ops.attention import determinism
from compat.flash_attn import flash_attn_interface as flash
from compat.flash_attn.layers.rotary import apply_rotary_emb
from compat.xformers.ops import fmha


def ints(values, like):
    return torch.tensor(values, dtype=torch.int32, device=like.device)


def paged_cache(x):
    q, k, v = x[:, :2, :2]
    caches, angles = x[:2].clone().view(2, 12, 2, 2, 16), x[2, :, :, 0, :4].flatten(0, 1)
    out = flash.flash_attn_with_kvcache(
        *(q, *caches, k, v, angles.cos(), angles.sin(), ints([3, 1], x), None, ints([1, 0], x)),
        block_table=ints([[4, 0, 7], [2, 9, -1]], x),
        causal=True,
    )
    return out, caches


def plain_cache(x):
    return flash.flash_attn_with_kvcache(
        x[0, :, :1], x[1], x[2], cache_seqlens=ints([6, 1, 3, 0], x)
    )


def packed_rotary(x):
    cos, sin = x[1:, 0, :, 0, :4]
    return apply_rotary_emb(x[0, 0], cos, sin, False, False, ints([1, 0], x), ints([0, 2, 6], x), 4)


def padded_keys(x):
    kind = fmha.attn_bias.BlockDiagonalCausalWithOffsetPaddedKeysMask
    mask = kind.from_seqlens([2, 4], 3, [2, 3])
    return fmha.memory_efficient_attention(*x[:, :1], mask)


def mask_on_the_host(x):
    mask = fmha.BlockDiagonalMask.from_seqlens([2, 4], device="cpu").make_local_attention(2)
    return fmha.memory_efficient_attention_partial(*x[:, :1], mask)


@pytest.mark.filterwarnings("ignore::compat.FallbackWarning")
@pytest.mark.parametrize(
    "call", [paged_cache, plain_cache, packed_rotary, padded_keys, mask_on_the_host]
)
def test_the_device_agrees_with_the_cpu(call):
    x = torch.randn(3, 4, 6, 2, 16)
    on_the_device = call(x.to(compat.device()))
    torch.testing.assert_close(on_the_device, call(x), check_device=False, atol=2e-3, rtol=0)


@pytest.mark.filterwarnings("ignore::compat.FallbackWarning")
def test_the_backward_pass_replays_the_devices_dropout():
    q, k, v = torch.randn(3, 2, 9, 2, 16).half().to(compat.device())
    options = 0.5, 0.25, True, -1, -1, 0.0, None, False
    with torch.no_grad():
        out, lse, _, state = flash._flash_attn_forward(q, k, v, *options)
    dv = torch.empty_like(v)
    flash._flash_attn_backward(q, q, k, v, out, lse, None, None, dv, *options, state)
    # The result is linear in the values, so these two are one sum, unless the patterns differ.
    by_values, by_result = ((a.float() * b.float()).sum((1, 3)) for a, b in ((dv, v), (q, out)))
    torch.testing.assert_close(by_values, by_result, atol=0.05, rtol=0)


def backward_of_release_2(qkv, starts, deterministic):
    q, k, v = qkv.unbind(1)
    tensors = q, q, k, v, q, q[..., 0].T.float(), None, None, None
    options = 0.0, 1.0, False, -1, -1, 0.0, None, deterministic
    return flash._flash_attn_varlen_backward(*tensors, starts, starts, 4, 4, *options)


@pytest.mark.parametrize(
    "call",
    [
        lambda qkv, _, **asked: flash.flash_attn_qkvpacked_func(qkv[None], **asked),
        lambda *inputs, **asked: flash.flash_attn_varlen_qkvpacked_func(*inputs, 4, **asked),
        lambda *inputs, **asked: flash.flash_attn_unpadded_qkvpacked_func(*inputs, 4, 0, **asked),
        lambda qkv, _, **asked: release_3.flash_attn_qkvpacked_func(qkv[None], **asked),
        lambda qkv, starts, **asked: release_3.flash_attn_varlen_func(
            *qkv.unbind(1), starts, starts, 4, 4, **asked
        ),
        backward_of_release_2,
    ],
)
def test_deterministic_warns_once_where_torchs_switch_is_needed(call, monkeypatch):
    def warnings_of(device, deterministic):
        qkv = torch.randn(4, 3, 2, 16).half().to(device)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call(qkv, ints([0, 4], qkv), deterministic=deterministic)
        return sum("torch.use_deterministic_algorithms" in str(each.message) for each in caught)

    monkeypatch.setattr(determinism, "_warned", set())
    device = compat.device()
    with monkeypatch.context() as patch:
        patch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
        assert warnings_of(device, True) == 0
    assert warnings_of("cpu", True) == warnings_of(device, False) == 0
    assert [warnings_of(device, True), warnings_of(device, True)] == [1, 0]


def test_a_mask_that_moves_in_inference_mode_need_not_be_read_on_every_call():
    with torch.inference_mode():
        mask = fmha.BlockDiagonalMask.from_seqlens([2, 4], device="cpu").to(compat.device())
    assert not mask.q_seqinfo.seqstart.is_inference()
