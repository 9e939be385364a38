"""The padding, norms, MLPs, loss and layers that models import beside flash_attn's functions."""

import math

import pytest
import torch
from torch.nn import functional as F

from compat.flash_attn import bert_padding
from compat.flash_attn.flash_attention import FlashMHA
from compat.flash_attn.losses.cross_entropy import CrossEntropyLoss
from compat.flash_attn.modules import mha, mlp
from compat.flash_attn.ops import activations, fused_dense, layer_norm, rms_norm
from compat.flash_attn.ops.triton import layer_norm as triton_norm

from . import formula
from .formula import close, normal, same_with_gradients, starts


def test_padding_comes_out_and_goes_back():
    x, mask = normal(3, 3, 2), torch.tensor([[0, 1, 1], [0, 0, 0], [1, 0, 0]])
    tokens, indices, totals, longest, used = bert_padding.unpad_input(x, mask)
    assert (indices.tolist(), totals.tolist(), longest) == ([1, 2, 6], [0, 2, 2, 3], 2)
    assert totals.dtype == used.dtype == torch.int32
    same_with_gradients(bert_padding.pad_input(tokens, indices, 3, 3), x * mask[..., None], x)

    unused = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 1, 1]])
    _, indices, totals, longest, used = bert_padding.unpad_input(x, mask, unused)
    assert (indices.tolist(), totals.tolist()) == ([1, 2, 3, 6, 7, 8], [0, 2, 3, 6])
    assert (longest, used.tolist()) == (3, [2, 0, 1])


def test_a_mask_that_is_meant_to_be_added_to_the_scores_is_refused():
    x, mask = normal(1, 3, 2), torch.tensor([[1.0, 1.0, 0.0]])
    assert bert_padding.unpad_input(x, mask)[1].tolist() == [0, 1]
    with pytest.raises(ValueError, match="attention_mask must be 1 for a token"):
        bert_padding.unpad_input(x, mask.log())
    with pytest.raises(ValueError, match="unused_mask must be 1 for a token"):
        bert_padding.unpad_input(x, mask, mask.log())


@pytest.mark.parametrize(("release", "results"), [("unpadded", 4), ("varlen", 5)])
def test_code_for_release_1_unpacks_four_results(release, results):
    names = {"unpad_input": bert_padding.unpad_input, "x": torch.ones(1, 2)}
    exec(f"from compat.flash_attn.flash_attn_interface import flash_attn_{release}_func", names)
    assert len(eval("unpad_input(x, x)", names)) == results


def test_a_row_may_hold_several_sequences():
    x, unpad = normal(2, 4), bert_padding.unpad_input_for_concatenated_sequences
    tokens, indices, totals, longest = unpad(x, torch.tensor([[2, 1, 0, 0], [4, 0, 0, 0]]))
    assert (indices.tolist(), totals.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 2, 3, 7], 4)
    close(tokens, x.flatten()[indices])


@pytest.mark.parametrize("lengths", [[1.5, 1, 0], [2, -1, 0], [2, 2, 0]])
def test_a_rows_lengths_must_be_whole_and_fit_it(lengths):
    with pytest.raises(ValueError, match="attention_mask_in_length must hold whole lengths"):
        bert_padding.unpad_input_for_concatenated_sequences(
            normal(1, 3, 2), torch.tensor([lengths])
        )


def test_a_row_that_is_taken_twice_gets_both_gradients():
    x = normal(3, 2)
    rows, whole = bert_padding.index_first_axis_residual(x, torch.tensor([2, 0, 2]))
    (rows.sum() + whole.sum()).backward()
    assert x.grad[:, 0].tolist() == [2, 1, 3]


def norm_of(x, weight, bias, is_rms):
    centred = x if is_rms else x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 0.1).sqrt() * weight + bias


@pytest.mark.parametrize("is_rms", [False, True])
def test_the_norms_after_dropout_and_a_sum(is_rms):
    x, x1, residual = normal(3, 5, 40), normal(3, 5, 40), normal(3, 5, 40)
    weight, bias, columns, rows = normal(40), normal(40), normal(40), normal(3, 5)
    function = rms_norm.dropout_add_rms_norm if is_rms else layer_norm.dropout_add_layer_norm
    y, total, kept = function(x, residual, weight, bias, 0.25, 0.1, rows, columns, True, True, True)
    assert kept.double().mean().item() == pytest.approx(0.75, abs=0.06)
    expected = x * rows[..., None] * columns * kept / 0.75 + residual
    close(total, expected)
    inputs = x, residual, weight, bias, columns
    same_with_gradients(y, norm_of(expected, weight, bias, is_rms), inputs)

    function = triton_norm.rms_norm_fn if is_rms else triton_norm.layer_norm_fn
    buffers = {"out": torch.empty_like(x), "residual_out": torch.empty_like(x)}
    y, y1, total, kept, kept1 = function(
        *(x, weight, bias, residual, x1, columns, None, 0.1, 0.25, None, True, False, True),
        return_dropout_mask=True,
        **buffers,
    )
    expected = (x * kept + x1 * kept1) / 0.75 + residual
    close((y, total), tuple(buffers.values()))
    close((y1, total), (norm_of(expected, 1 + columns, 0, is_rms), expected))
    same_with_gradients(y, norm_of(expected, 1 + weight, bias, is_rms), (x, x1, weight))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_norm_keeps_its_inputs_dtype_even_under_autocast(dtype):
    x = torch.randn(4, 8).to(dtype)
    layers = [
        (True, rms_norm.RMSNorm(8, 0.1, dtype=torch.bfloat16)),
        (True, triton_norm.RMSNorm(8, 0.1, 0.5, zero_centered_weight=True)),
        (True, rms_norm.DropoutAddRMSNorm(8, p=0.5, eps=0.1)),
        (False, layer_norm.DropoutAddLayerNorm(8, p=0.5, eps=0.1)),
    ]
    for is_rms, layer in layers:
        with torch.autocast("cpu"):
            close(layer.eval()(x), norm_of(x.double(), 1, 0, is_rms).to(dtype))
        assert list(layer.state_dict()) == (["weight"] if is_rms else ["weight", "bias"])
    _, total = rms_norm.DropoutAddRMSNorm(8, prenorm=True, residual_in_fp32=True)(x)
    close(total, x.float())


def test_the_mlps():
    x = torch.randn(3, 6)
    for name, activation in (
        ("gelu_approx", lambda h: F.gelu(h, approximate="tanh")),
        ("relu", lambda h: h.clamp(min=0)),
        ("sqrelu", lambda h: h * h * (h > 0)),
    ):
        fused, plain = mlp.FusedMLP(6, activation=name), mlp.Mlp(6, activation=activation)
        plain.load_state_dict(fused.state_dict())
        close((fused(x), plain(x)), [fused.fc2(activation(fused.fc1(x)))] * 2)
    gated = mlp.GatedMlp(6, multiple_of=5, return_residual=True)
    assert gated.fc1.weight.shape == (40, 6)
    close(gated(x), (gated.fc2(F.glu(gated.fc1(x))), x))
    close(activations.swiglu(x, x + 1), x * x.sigmoid() * (x + 1))
    dense = fused_dense.FusedDense(6, 2)
    close(dense(x), x @ dense.weight.T + dense.bias)
    with pytest.raises(NotImplementedError, match="process_group"):
        dense(x, process_group=object())


def test_cross_entropy_with_smoothing_a_scale_and_a_z_loss():
    logits, labels = normal(4, 5), torch.tensor([3, 7, 0, 4])
    loss, z_loss = CrossEntropyLoss(7, "mean", 0.2, 0.5, 0.1, return_z_loss=True)(logits, labels)
    scores = 0.5 * logits[[0, 2, 3]]
    lse = scores.exp().sum(1).log()
    plain = lse - 0.8 * scores[[0, 1, 2], [3, 0, 4]] - 0.2 * scores.mean(1)
    close(z_loss, (0.1 * lse**2).mean())
    same_with_gradients(loss, (plain + 0.1 * lse**2).mean(), logits)
    rows = CrossEntropyLoss(7, "none")(torch.zeros(4, 5, dtype=torch.bfloat16), labels)
    close(rows, math.log(5) * torch.tensor([1.0, 0, 1, 1]))


def test_the_layers_of_attention_drop_nothing_in_evaluation():
    qkv, slopes, lengths = normal(2, 4, 3, 2, 6), torch.tensor([0.5, 0.25]), starts([4, 4])
    given = {"window_size": (2, 2), "alibi_slopes": slopes}
    meant = {"scale": 0.3, "causal": True, "window": (2, 2), "slopes": slopes}
    expected, tokens = formula.batched(*qkv.unbind(2), **meant)[0], qkv.flatten(0, 1)
    own = mha.FlashSelfAttention(True, 0.3, 0.5, **given).eval()
    cross = mha.FlashCrossAttention(False, 0.3, 0.5, **given).eval()
    close((own(qkv), cross(qkv[:, :, 0], qkv[:, :, 1:], True)), [expected] * 2)
    packed = (
        own(tokens, None, lengths, 4),
        cross(tokens[:, 0], tokens[:, 1:], True, *[lengths, 4] * 2),
    )
    close(packed, [expected.flatten(0, 1)] * 2)


@pytest.mark.parametrize("is_padded", [False, True])
def test_release_1s_layer_is_torchs_multihead_attention(is_padded):
    ours = FlashMHA(6, 2, attention_dropout=0.5).eval()
    theirs = torch.nn.MultiheadAttention(6, 2, batch_first=True)
    theirs.load_state_dict(
        {k.replace("Wqkv.", "in_proj_"): x for k, x in ours.state_dict().items()}
    )
    x, mask = torch.randn(2, 4, 6), torch.tensor([[True] * 4, [True, not is_padded, True, True]])
    out, _ = ours(x, mask if is_padded else None)
    close(out[mask], theirs(x, x, x, key_padding_mask=~mask)[0][mask])
