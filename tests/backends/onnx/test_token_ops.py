"""Transformer layers, attention and scatters, exported from one sample and run on others."""

from functools import partial

import pytest
import torch

import compat.transformer_engine.pytorch as te
from compat import flash_attn, torch_cluster, torch_npu, torch_scatter
from compat.flash_attn import bert_padding
from compat.flash_attn.layers.rotary import apply_rotary_emb, rotate_half
from compat.transformer_engine.pytorch.attention.rope import (
    apply_fused_qkv_rotary_pos_emb,
    apply_rotary_pos_emb,
)
from compat.xformers import ops as xformers

from .exporting import BOTH_IF_ASKED, Calls, assert_exports, exported, in_onnxruntime

CLOSE = {"rtol": 1e-4, "atol": 2e-5}


def test_a_transformer_layer(dynamo):
    layer = te.TransformerLayer(16, 24, 4, 2, activation="swiglu", normalization="RMSNorm")
    angles = te.RotaryPositionEmbedding(4)(40)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model = Calls(lambda x: layer(x, rotary_pos_emb=angles), layer).eval()
    samples = [[torch.randn(*sizes, 16)] for sizes in ((5, 2), (23, 3), (1, 1))]
    assert_exports(model, samples, dynamo, **CLOSE)


@BOTH_IF_ASKED
def test_positions_that_the_inputs_decide(dynamo):
    layer = te.TransformerLayer(
        16, 24, 4, attn_input_format="thd", self_attn_mask_type="padding_causal"
    )
    angles = te.RotaryPositionEmbedding(4)(40)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)

    def model(x, bounds, starts):
        heads = x.view(-1, 4, 4)
        batch = heads[None].expand(starts.shape[0], -1, -1, -1)
        rotate = partial(apply_rotary_pos_emb, freqs=angles, start_positions=starts)
        return [
            layer(x, cu_seqlens_q=bounds, cu_seqlens_kv=bounds, rotary_pos_emb=angles),
            rotate(heads, tensor_format="thd", cu_seqlens=bounds),
            rotate(batch, tensor_format="bshd"),
            rotate(batch.transpose(0, 1), tensor_format="sbhd"),
        ]

    def sample(*lengths):
        bounds = torch.tensor([0, *lengths]).cumsum(0).int()
        return [torch.randn(sum(lengths), 16), bounds, torch.randint(9, (len(lengths),))]

    samples = [sample(3, 4), sample(1, 0, 9, 6), sample(1)]
    with te.onnx_export(enabled=True):
        assert_exports(Calls(model, layer).eval(), samples, dynamo, **CLOSE)


def test_what_would_read_the_sample_is_refused():
    with pytest.raises(NotImplementedError, match="grid_cluster cannot be exported"):
        exported(torch_cluster.grid_cluster, [[torch.rand(5, 2), torch.ones(2)]], dynamo=False)
    with pytest.raises(NotImplementedError, match="reading of m_splits cannot be exported"):
        exported(Calls(te.Fp8Padding(2)), [[torch.rand(5, 2), torch.tensor([2, 3])]], dynamo=False)


def test_packed_sequences_and_groups(dynamo):
    def model(qkv, bounds, index):
        attended = flash_attn.flash_attn_varlen_qkvpacked_func(qkv, bounds, 64, causal=True)
        rows = attended.flatten(1)
        return [
            attended,
            torch_scatter.scatter_max(rows, index, 0),
            torch_scatter.scatter_mean(rows, index, 0, dim_size=9),
            torch_scatter.segment_csr(rows, bounds.long(), reduce="min"),
        ]

    def sample(*lengths):
        bounds, tokens = torch.tensor([0, *lengths]).cumsum(0).int(), sum(lengths)
        return [torch.randn(tokens, 3, 2, 4), bounds, torch.randint(tokens // 2 + 1, (tokens,))]

    assert_exports(model, [sample(3, 4), sample(1, 0, 9, 6), sample(1)], dynamo, **CLOSE)


@pytest.mark.parametrize("first", [(1, 5), (2, 1), (2, 0)])
def test_a_small_sample_fixes_no_size_of_a_scatter(first):
    def model(x, index, bounds):
        out = x.new_zeros(x.shape[0], 2, 3)
        return [
            torch_scatter.scatter_max(x, index, 1),
            torch_scatter.scatter_mean(x, index[0], 1),
            torch_scatter.segment_min_csr(x, bounds, out),
        ]

    def sample(batch, rows):
        bounds = torch.randint(rows + 1, (batch, 3)).sort().values
        return [torch.randn(batch, rows, 3), torch.randint(4, (batch, rows)), bounds]

    samples = [sample(*first), sample(3, 9)]
    found = in_onnxruntime(exported(model, samples, dynamo=False))(*samples[1])
    torch.testing.assert_close(found, list(Calls(model)(*samples[1])))


@BOTH_IF_ASKED
def test_axes_that_are_split_or_moved(dynamo):
    angles = torch.randn(20, 1, 1, 4)

    def model(x):
        rotated = apply_fused_qkv_rotary_pos_emb(x, angles, angles, [8, 4, 4])
        return rotated, rotate_half(x), torch_npu.npu_swiglu(x, -2)

    samples = [[torch.randn(*sizes, 2, 16)] for sizes in ((5, 2), (9, 3), (1, 1))]
    assert_exports(model, samples, dynamo, **CLOSE)


@BOTH_IF_ASKED
def test_a_mask_is_refused_if_it_would_fix_the_samples_lengths(dynamo):
    def attend(x, first):
        mask = xformers.fmha.BlockDiagonalMask.from_seqlens([first, 2])
        return xformers.memory_efficient_attention(x, x, x, mask)

    samples = [[torch.randn(1, tokens, 2, 4)] for tokens in (5, 9)]
    assert_exports(lambda x: attend(x, 3), samples[:1], dynamo, **CLOSE)
    with pytest.raises(Exception, match="mask whose lengths come from tensors cannot be exported"):
        exported(lambda x: attend(x, x.shape[1] - 2), samples, dynamo)


def test_a_tiny_eps_outlasts_the_optimiser():
    norm = te.RMSNorm(3, eps=1e-12)
    assert_exports(norm, [[torch.randn(2, 3)], [torch.zeros(2, 3)]], dynamo=True)


@BOTH_IF_ASKED
def test_the_other_scatters(dynamo):
    def model(rows, index, bounds):
        sums = torch_scatter.segment_csr(rows, bounds)
        return [
            torch_scatter.scatter_std(rows, index, 0),
            torch_scatter.scatter_softmax(rows, index, 0),
            torch_scatter.scatter_logsumexp(rows, index, 0),
            torch_scatter.scatter_mul(rows, index, 0, out=rows.new_ones(9, 3)),
            torch_scatter.scatter_mean((rows * 9).long(), index, 0),
            torch_scatter.segment_max_coo(rows, index, out=rows.new_zeros(9, 3)),
            torch_scatter.gather_coo(sums, index.clamp(max=bounds.shape[0] - 2)),
            torch_scatter.gather_csr(sums, bounds),
        ]

    def sample(*lengths):
        bounds, rows = torch.tensor([0, *lengths]).cumsum(0), sum(lengths)
        return [torch.randn(rows, 3), torch.randint(rows // 2 + 1, (rows,)).sort().values, bounds]

    assert_exports(model, [sample(3, 4), sample(1, 0, 9, 6), sample(1)], dynamo, **CLOSE)


@BOTH_IF_ASKED
def test_padded_batches(dynamo):
    cos, sin = torch.randn(2, 30, 2)

    def model(x, mask):
        packed, rows, bounds, longest, _ = bert_padding.unpad_input(x, mask)
        attended = flash_attn.flash_attn_varlen_func(
            *[packed] * 3, bounds, bounds, longest, longest
        )
        return [
            bert_padding.pad_input(attended, rows, *x.shape[:2]),
            flash_attn.flash_attn_func(apply_rotary_emb(x, cos, sin), x, x, window_size=(2, 0)),
            xformers.memory_efficient_attention(x, x, x, xformers.LowerTriangularMask()),
        ]

    samples = [
        [torch.randn(*sizes, 2, 4), torch.rand(sizes) < 0.7] for sizes in ((2, 5), (3, 23), (1, 1))
    ]
    assert_exports(model, samples, dynamo, **CLOSE)
