"""flash_attn's rotary embedding, against products of complex numbers."""

import pytest
import torch

from compat.flash_attn.layers import rotary

from .formula import close, ints, normal, rotated, same_with_gradients, starts

each_order = pytest.mark.parametrize("interleaved", [False, True])


def tables():
    angles = torch.randn(9, 3, dtype=torch.float64)
    return angles.cos(), angles.sin()


def from_offsets(x, cos, sin, offsets, interleaved):
    pairs = zip(x, offsets, strict=True)
    return [rotated(each, cos, sin, range(at, at + len(each)), interleaved) for each, at in pairs]


@each_order
def test_a_batch_and_packed_sequences_rotate_from_their_offsets(interleaved):
    x, (cos, sin) = normal(2, 4, 3, 7), tables()
    for given, offsets in ((0, [0, 0]), (5, [5, 5]), (ints([3, 1]), [3, 1])):
        y = rotary.apply_rotary_emb(x, cos, sin, interleaved, seqlen_offsets=given)
        same_with_gradients(y, torch.stack(from_offsets(x, cos, sin, offsets, interleaved)), x)
        close(rotary.apply_rotary(y, cos, sin, given, interleaved=interleaved, conjugate=True), x)
    tokens, lengths = x.flatten(0, 1), [5, 0, 3]
    for given, offsets in ((2, [2, 2, 2]), (ints([4, 0, 1]), [4, 0, 1])):
        y = rotary.apply_rotary_emb(tokens, cos, sin, interleaved, False, given, starts(lengths), 5)
        close(y, torch.cat(from_offsets(tokens.split(lengths), cos, sin, offsets, interleaved)))
    y = rotary.apply_rotary_emb_torch(x, cos[:4], sin[:4], interleaved)
    close(y, torch.stack(from_offsets(x, cos, sin, [0, 0], interleaved)))


def test_rotate_half():
    x = torch.tensor([1.0, 2, 3, 4])
    assert rotary.rotate_half(x).tolist() == [-3, -4, 1, 2]
    assert rotary.rotate_half(x, interleaved=True).tolist() == [-2, 1, -4, 3]


@each_order
def test_the_forms_in_place_write_to_their_input(interleaved):
    qkv, own, for_keys = normal(2, 4, 3, 2, 6), tables(), tables()
    q, k, v = qkv.unbind(2)
    q = torch.stack(from_offsets(q, *own, [1, 1], interleaved))
    k = torch.stack(from_offsets(k, *for_keys, [1, 1], interleaved))
    expected, before = torch.stack([q, k, v], 2), qkv.detach().clone()
    y = rotary.apply_rotary_emb_qkv_(qkv, *own, *for_keys, interleaved, 1)
    same_with_gradients(y, expected, qkv)
    close(qkv, expected)

    whole, apart = before.clone(), before.clone()
    rotary.apply_rotary_emb_qkv_(whole.flatten(2, 3), *own, *for_keys, interleaved, 1, 2)
    rotary.apply_rotary_emb(apart[:, :, 0], *own, interleaved, True, 1)
    rotary.apply_rotary_emb_kv_(apart[:, :, 1:], *for_keys, interleaved, 1)
    close((whole, apart), (expected, expected))


@pytest.mark.parametrize("scale_base", [None, 4])
def test_the_layer_makes_its_tables_in_float32_whatever_it_was_cast_to(scale_base):
    layer = rotary.RotaryEmbedding(4, base=50, scale_base=scale_base).bfloat16()
    with torch.inference_mode():
        layer(torch.ones(1, 7, 3, 1, 4))
    qkv = torch.randn(2, 4, 3, 2, 6, requires_grad=True)
    places = torch.arange(7.0)[:, None]
    angles = places * torch.tensor([1, 50**-0.5])
    decay = (torch.tensor([0.4, 0.9]) / 1.4) ** ((places - 3) / 4) if scale_base else 1
    q, k = (
        torch.stack(from_offsets(x, angles.cos() * by, angles.sin() * by, [3, 3], False)).float()
        for x, by in ((qkv[:, :, 0], decay), (qkv[:, :, 1], 1 / decay))
    )
    expected = torch.stack([q, k, qkv[:, :, 2]], 2)
    found = layer(qkv[:, :, 0].clone(), qkv[:, :, 1:].clone(), ints([3, 3]), max_seqlen=7)
    close(found, (q, expected[:, :, 1:]))
    same_with_gradients(layer(qkv.clone(), seqlen_offset=3), expected, qkv)
    assert not layer.state_dict()


@pytest.mark.parametrize("offsets", [6, ints([0, 6]), ints([-1, 0])])
def test_a_position_outside_the_tables_raises(offsets):
    with pytest.raises(ValueError, match="but cos and sin have 9 rows"):
        rotary.apply_rotary_emb(normal(2, 4, 1, 6), *tables(), seqlen_offsets=offsets)


@pytest.mark.parametrize("num_heads_q", [None, -2, 0, 3, 6])
def test_the_queries_heads_must_leave_as_many_keys_as_values(num_heads_q):
    with pytest.raises(ValueError, match="num_heads_q must leave an even number of its 6 heads"):
        rotary.apply_rotary_emb_qkv_(normal(1, 2, 6, 6), *tables(), num_heads_q=num_heads_q)
