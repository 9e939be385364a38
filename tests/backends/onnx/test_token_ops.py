"""Transformer layers, attention and scatters, exported from one sample and run on others."""

import torch

import compat.transformer_engine.pytorch as te
from compat import flash_attn, torch_scatter

from .exporting import Calls, assert_exports

CLOSE = {"rtol": 1e-4, "atol": 2e-5}


def test_a_transformer_layer(dynamo):
    layer = te.TransformerLayer(16, 24, 4, 2, activation="swiglu", normalization="RMSNorm")
    angles = te.RotaryPositionEmbedding(4)(40)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model = Calls(lambda x: layer(x, rotary_pos_emb=angles), layer).eval()
    samples = [[torch.randn(*sizes, 16)] for sizes in ((5, 2), (23, 3), (1, 1))]
    assert_exports(model, samples, dynamo, **CLOSE)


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
