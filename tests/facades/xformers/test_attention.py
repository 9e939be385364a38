"""xformers' attention and masks, against pictures of the masks and a dense softmax."""

import math
import pickle

import pytest
import torch
from torch.nn.functional import silu

from compat.xformers import ops
from compat.xformers.ops import fmha
from compat.xformers.ops.fmha import attn_bias as masks

from ..flash_attn.formula import close, ints, normal, same_with_gradients


def cases(masks):
    """Each mask, and a picture of it with a word for each query and an `x` for each seen key."""
    blocks = masks.BlockDiagonalMask.from_seqlens([2, 0, 2], [3, 1, 3])
    padded_lengths, gappy_lengths = ([2, 1], 4, [3, 2]), ([2, 1], [1, 3, 6], [3, 2])
    padded = masks.BlockDiagonalPaddedKeysMask.from_seqlens(*padded_lengths)
    gappy = masks.BlockDiagonalGappyKeysMask.from_seqlens([2, 1], [1, 6, 8], [3, 1])
    pages = ints([[3, 0], [2, 1]])
    corner = masks.LowerTriangularFromBottomRightMask()
    return [
        (masks.LowerTriangularMask(), "x... xx.. xxx."),
        (corner, "xx.. xxx. xxxx"),
        (corner, ".. x. xx"),
        (corner.make_local_attention(2), "xx.. .xx. ..xx"),
        (masks.LocalAttentionFromBottomRightMask(0, 1), ".xx. ..xx ...x"),
        (blocks, "xxx.... xxx.... ....xxx ....xxx"),
        (blocks.make_causal(), "x...... xx..... ....x.. ....xx."),
        (blocks.make_causal_from_bottomright(), "xx..... xxx.... ....xx. ....xxx"),
        (blocks.make_local_attention(1), "x...... .x..... ....x.. .....x."),
        (blocks.make_local_attention_from_bottomright(2), "xx..... .xx.... ....xx. .....xx"),
        (padded, "xxx..... xxx..... ....xx.."),
        (padded.make_local_attention(0, 1), ".xx..... ..x..... .....x.."),
        (
            masks.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens(*padded_lengths),
            "xx...... xxx..... ....xx..",
        ),
        (
            masks.BlockDiagonalLocalAttentionPaddedKeysMask.from_seqlens_local(
                *padded_lengths, 1, 0
            ),
            "xx...... .xx..... ....xx..",
        ),
        (
            masks.BlockDiagonalCausalLocalAttentionPaddedKeysMask.from_seqlens_local(
                *padded_lengths, 1
            ),
            ".x...... ..x..... .....x..",
        ),
        (masks.BlockDiagonalGappyKeysMask.from_seqlens(*gappy_lengths), ".xxx.. .xxx.. ...xx."),
        (
            masks.BlockDiagonalCausalWithOffsetGappyKeysMask.from_seqlens(*gappy_lengths),
            ".xx... .xxx.. ...xx.",
        ),
        (
            masks.PagedBlockDiagonalPaddedKeysMask.from_seqlens([2, 1], [3, 2], pages, 2),
            "x.....xx x.....xx ....xx..",
        ),
        (
            padded.make_paged(pages, 2, masks.PagedBlockDiagonalCausalWithOffsetPaddedKeysMask),
            "......xx x.....xx ....xx..",
        ),
        (
            gappy.make_paged(pages, 2, 4, masks.PagedBlockDiagonalGappyKeysMask),
            "xx.....x xx.....x ..x.....",
        ),
        (
            gappy.make_paged(pages, 2, 4, masks.PagedBlockDiagonalCausalWithOffsetGappyKeysMask),
            "x......x xx.....x ..x.....",
        ),
    ]


each_mask = pytest.mark.parametrize(("mask", "picture"), cases(masks))


def bias_in(picture):
    return torch.tensor([[0 if c == "x" else -math.inf for c in row] for row in picture.split()])


def dense(q, k, v, bias=0, scale=None):
    """The result and the log-sum-exp, for any number of axes of heads."""
    scores = torch.einsum("bq...d,bk...d->b...qk", q, k) * (scale or q.shape[-1] ** -0.5)
    weights = (scores + bias).exp()
    total = weights.sum(-1, keepdim=True)
    out = torch.einsum("b...qk,bk...d->bq...d", weights / total.clamp(min=1e-30), v)
    return out, total[..., 0].log()


@each_mask
def test_a_mask_is_its_picture(mask, picture):
    bias = bias_in(picture)
    mask = pickle.loads(pickle.dumps(mask)).to("cpu")
    close(mask.materialize((2, *bias.shape), torch.bfloat16), bias.expand(2, -1, -1).bfloat16())


@each_mask
@pytest.mark.parametrize("heads", [(), (3,), (2, 2)])
def test_attention_under_a_mask_in_one_pass_and_in_two(mask, picture, heads):
    bias = bias_in(picture)
    queries, keys = bias.shape
    inputs = normal(1, queries, *heads, 4), normal(1, keys, *heads, 4), normal(1, keys, *heads, 5)
    expected, expected_lse = dense(*inputs, bias, 0.3)
    out, lse = ops.memory_efficient_attention_forward_requires_grad(*inputs, mask, scale=0.3)
    close((out, lse), (expected, expected_lse if heads else expected_lse[:, None]))
    grad = torch.randn_like(out)
    gradients = torch.autograd.grad(expected, inputs, grad)
    close(ops.memory_efficient_attention_backward(grad, out, lse, *inputs, mask, 0, 0.3), gradients)
    out = ops.memory_efficient_attention(*inputs, mask, scale=0.3)
    close(torch.autograd.grad(out, inputs, grad), gradients)


def test_backward_ignores_what_the_row_of_a_query_without_keys_holds():
    inputs, bias = [normal(1, 3, 2, 4) for _ in "qkv"], normal(1, 2, 3, 3).detach()
    bias[:, :, 2] = -torch.inf
    out, lse = ops.memory_efficient_attention_forward_requires_grad(*inputs, bias)
    grad = torch.randn_like(out)
    expected = torch.autograd.grad(ops.memory_efficient_attention(*inputs, bias), inputs, grad)
    out.data[:, 2] = grad[:, 2] = torch.nan
    close(ops.memory_efficient_attention_backward(grad, out, lse, *inputs, bias), expected)


@pytest.mark.parametrize("heads", [(), (3,), (2, 3)])
def test_a_tensor_of_biases_learns(heads):
    q, kv, bias = normal(2, 3, *heads, 4), normal(2, 2, 4, *heads, 4), normal(2, *heads, 3, 4)
    out = ops.memory_efficient_attention(q, *kv, bias, op=ops.MemoryEfficientAttentionCutlassOp)
    same_with_gradients(out, dense(q, *kv, bias)[0], (q, kv, bias))
    causal, whole = ops.LowerTriangularMask().add_bias(bias), bias + bias_in("x... xx.. xxx.")
    close(causal.materialize(bias.shape), whole)
    out = ops.memory_efficient_attention(q, *kv, causal)
    same_with_gradients(out, dense(q, *kv, whole)[0], (q, kv, bias))


@pytest.mark.parametrize("groups", [(), (2,)])
def test_heads_that_expand_made_share_one_gradient(groups):
    q, kv = normal(2, 3, *groups, 3, 4), normal(2, 2, 5, *groups, 1, 4)
    k, v = (x.expand(*x.shape[:-2], 3, 4) for x in kv)
    expected, _ = dense(q, *[x.expand_as(k) for x in kv])
    same_with_gradients(ops.memory_efficient_attention(q, k, v), expected, (q, kv))


def test_dropout_and_the_dtype_of_the_result():
    q, v = torch.zeros(1, 64, 8, 4).half().requires_grad_(), torch.ones(1, 64, 8, 4).half()
    out = ops.memory_efficient_attention_forward(q, q, v, p=0.5, output_dtype=torch.float32)
    assert (out.dtype, out.requires_grad) == (torch.float32, False)
    assert (out.mean().item(), out.std().item()) == pytest.approx((1, 1 / 8), abs=0.03)
    assert fmha.memory_efficient_attention_partial(q, q, v)[0].dtype == torch.float32


@pytest.mark.parametrize("heads", [(3,), (2, 3)])
def test_partial_results_merge_into_the_whole(heads):
    q, kv = normal(2, 3, *heads, 4), normal(2, 2, 7, *heads, 4)
    parts = [fmha.memory_efficient_attention_partial(q, *x) for x in kv.split([2, 0, 5], 2)]
    outs, lses = zip(*parts, strict=True)
    expected = dense(q, *kv)
    close(fmha.merge_attentions(outs, lses), expected)
    out, no_lse = fmha.merge_attentions(torch.stack(outs), torch.stack(lses), write_lse=False)
    same_with_gradients(out, expected[0], (q, kv))
    assert no_lse is None


def test_batches_go_end_to_end_and_come_apart():
    queries, keys = (
        [normal(2, 3, 1, 4), normal(1, 5, 1, 4)],
        [normal(2, 1, 1, 4), normal(1, 2, 1, 4)],
    )
    mask, x = fmha.BlockDiagonalMask.from_tensor_list(queries)
    outs = mask.to("cpu").split(ops.memory_efficient_attention(x, x, x, mask))
    close(outs, [dense(each, each, each)[0] for each in queries])
    mask, q, k, v = fmha.BlockDiagonalMask.from_tensor_lists_qkv(queries, keys, keys)
    outs = mask.split_queries(ops.memory_efficient_attention(q, k, v, mask))
    close(outs, [dense(a, b, b)[0] for a, b in zip(queries, keys, strict=True)])
    close(mask.make_causal().split_kv(k), keys)


def test_a_decoder_may_lengthen_a_masks_keys_in_place():
    mask = masks.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens([1, 1], 3, [1, 2])
    mask.k_seqinfo.seqlen.add_(1)
    q, k = normal(1, 2, 1, 4), normal(1, 6, 1, 4)
    close(
        ops.memory_efficient_attention(q, k, k, mask), dense(q, k, k, bias_in("xx.... ...xxx"))[0]
    )


def test_padded_keys_take_new_lengths_in_place():
    mask = masks.BlockDiagonalPaddedKeysMask.from_seqlens([1, 1], 3, [1, 2])
    mask.k_seqinfo.from_seqlens_padded_inplace([2, 1])
    close(mask.materialize((2, 6)), bias_in("xx.... ...x.."))
    assert list(mask.k_seqinfo.intervals()) == [(0, 2), (3, 4)]
    for lengths, message in ([1], "must have 2 lengths"), ([1, 4], "room for 3"):
        with pytest.raises(ValueError, match=message):
            mask.k_seqinfo.from_seqlens_padded_inplace(lengths)


def test_paged_gappy_keys_hold_their_ends_as_in_the_original():
    gappy = masks.BlockDiagonalGappyKeysMask.from_seqlens([1, 1], [1, 6, 8], [2, 1])
    mask = gappy.make_paged(ints([[3, 0], [2, 1]]), 2, 4, masks.PagedBlockDiagonalGappyKeysMask)
    assert mask.k_seqinfo.seqlen.tolist() == mask.k_seqinfo.seqlen_py == [3, 3]
    mask.k_seqinfo.seqlen.copy_(ints([2, 4]))
    q, k = normal(1, 2, 1, 4), normal(1, 8, 1, 4)
    expected, _ = dense(q, k, k, bias_in(".......x ..xx...."))
    close(ops.memory_efficient_attention(q, k, k, mask), expected)


@pytest.mark.parametrize("leading", [(), (3,), (2, 1), (2, 3), (2, 1, 1)])
def test_a_bias_broadcasts_over_groups_of_heads_from_its_last_axis(leading):
    q, kv, bias = normal(2, 3, 2, 3, 4), normal(2, 2, 4, 2, 3, 4), normal(*leading, 3, 4)
    expected, _ = dense(q, *kv, bias.expand(2, 2, 3, 3, 4))
    same_with_gradients(ops.memory_efficient_attention(q, *kv, bias), expected, (q, kv, bias))


class Checkerboard(ops.LowerTriangularMask):
    pass


@pytest.mark.parametrize(
    ("shape", "mask", "message"),
    [
        ((4, 2), None, "query must have 3, 4 or 5 axes"),
        ((2, 4, 2), masks.BlockDiagonalMask.from_seqlens([4]), "needs a batch of 1"),
        ((1, 4, 2), masks.BlockDiagonalMask.from_seqlens([3]), "attn_bias has 3 queries, but .* 4"),
        ((1, 4, 2), masks.BlockDiagonalMask.from_seqlens([4], [5]), "attn_bias has 5 keys"),
        (
            (1, 4, 2),
            masks.BlockDiagonalGappyKeysMask.from_seqlens([4], [2, 4], [3]),
            "by attn_bias, .* token 2 to 5",
        ),
        ((1, 4, 2), masks.LocalAttentionFromBottomRightMask(-1, 0), "window_left must be at least"),
        ((1, 4, 2), Checkerboard(), "not one of xformers' own masks"),
        ((1, 4, 2), "causal", "must be a tensor or one of compat's masks"),
    ],
)
def test_bad_input_is_named(shape, mask, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        ops.memory_efficient_attention(*[torch.ones(shape)] * 3, mask)


def test_the_operators_that_dinov2_imports_beside_attention():
    x, source, scaling, rows = normal(4, 2, 3), normal(2, 2, 3), normal(3), torch.tensor([3, 1])
    expected = x + torch.stack([0 * x[0], source[1], 0 * x[0], source[0]]) * scaling * 2
    target = x.clone()
    assert ops.scaled_index_add(target, rows, source, scaling, 2.0) is target
    same_with_gradients(target, expected, (x, source, scaling))
    joined = ops.index_select_cat([x[:, 0], source[0]], [rows, rows[1:]])
    close(joined, torch.cat([x[3, 0], x[1, 0], source[0, 1]]))
    close(ops.unbind(x, 1), (x[:, 0], x[:, 1]))

    layer = ops.SwiGLU(3, 5).double()
    (w1, w2), (b1, b2) = layer.w12.weight.chunk(2), layer.w12.bias.chunk(2)
    expected = layer.w3(silu(x @ w1.T + b1) * (x @ w2.T + b2))
    close((layer(x), ops.swiglu(x, w1, b1, w2, b2, *layer.w3.parameters())), [expected] * 2)


def test_a_masked_call_compiles_as_one_graph():
    q, mask = normal(1, 5, 2, 4), masks.BlockDiagonalMask.from_seqlens([2, 3]).make_causal()
    compiled = torch.compile(ops.memory_efficient_attention, fullgraph=True, backend="eager")
    close(compiled(q, q, q, mask), dense(q, q, q, bias_in("x.... xx... ..x.. ..xx. ..xxx"))[0])
