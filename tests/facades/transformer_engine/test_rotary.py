"""Transformer Engine's rotary embedding: its layouts, its module and bad input."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from compat.transformer_engine.pytorch.attention.rope import (
    RotaryPositionEmbedding,
    apply_rotary_pos_emb,
)


class TestTransformerEngine:
    @staticmethod
    def sequence(t, start, interleaved, width=6):
        """Turns `[tokens, heads, channels]` as complex numbers."""
        steps = torch.arange(start, start + len(t)).double()[:, None, None]
        turns = torch.exp(1j * steps * 10000 ** (-torch.arange(0, width, 2).double() / width))
        a, b = (t[..., :width:2], t[..., 1:width:2]) if interleaved else t[..., :width].chunk(2, -1)
        z = torch.complex(a.double(), b.double()) * turns
        pairs = torch.stack([z.real, z.imag], -1 if interleaved else -2).flatten(2)
        return torch.cat([pairs.float(), t[..., width:]], -1)

    @staticmethod
    def held(t, ranks, rank):
        chunks = t.tensor_split(2 * ranks)
        return torch.cat([chunks[rank], chunks[-1 - rank]])

    @pytest.mark.parametrize("interleaved", [False, True])
    @pytest.mark.parametrize("starts", [None, [3, 0, 7]])
    @pytest.mark.parametrize(("ranks", "rank"), [(1, 0), (2, 0), (2, 1)])
    @pytest.mark.parametrize("layout", ["sbhd", "bshd", "thd"])
    def test_layouts_offsets_and_ranks(self, backend, layout, ranks, rank, starts, interleaved):
        whole = [torch.randn(n, 2, 9) for n in ([4, 0, 12] if layout == "thd" else [8] * 3)]
        turned = [
            self.sequence(t, s, interleaved) for t, s in zip(whole, starts or [0] * 3, strict=True)
        ]
        join = {"thd": torch.cat, "bshd": torch.stack, "sbhd": partial(torch.stack, dim=1)}[layout]
        t, expected = (join([self.held(t, ranks, rank) for t in ts]) for ts in (whole, turned))
        freqs = RotaryPositionEmbedding(12, rotary_percent=0.5, interleaved=interleaved)(19)
        offsets, bounds = starts and torch.tensor(starts), torch.tensor([0, 4, 4, 16]).int()
        actual = apply_rotary_pos_emb(
            t, freqs, layout, offsets, interleaved, True, bounds, ranks, rank
        )
        assert_close(actual, expected)

    def test_bfloat16_is_rounded_once(self, backend):
        t, freqs = torch.randn(300, 1, 2, 64).bfloat16(), RotaryPositionEmbedding(64)(300)
        wide = apply_rotary_pos_emb(t.float(), freqs)
        assert torch.equal(apply_rotary_pos_emb(t, freqs), wide.bfloat16())

    def test_the_module_keeps_float32_angles(self):
        module = RotaryPositionEmbedding(64).bfloat16()
        with torch.autocast("cpu"):
            assert torch.equal(module(300), RotaryPositionEmbedding(64)(300))
        assert (module(300)[257, 0, 0, 0], list(module.state_dict())) == (257, ["inv_freq"])

    @pytest.mark.parametrize(("length", "stretch"), [(6, 2), (16, 4)])
    def test_positions_are_offset_then_divided(self, length, stretch):
        angles = RotaryPositionEmbedding(4, 1.0, 2, 4, rotary_base=100)(length, offset=3)
        assert_close(angles[1, 0, 0], torch.tensor([4, 0.4, 4, 0.4]) / stretch)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"tensor_format": "hbsd"}, "tensor_format"),
            ({"freqs": torch.ones(3, 1, 1, 4)}, "freqs has 3 positions"),
            ({"freqs": torch.ones(9, 1, 1, 6)}, "rotary axis"),
            ({"start_positions": torch.tensor([0, 6])}, "needs 10"),
            ({"start_positions": torch.tensor([0, -1])}, "start_positions"),
            ({"cp_size": 2, "cp_rank": 2}, "cp_rank"),
            ({"cp_size": 2, "t": torch.ones(3, 2, 1, 4)}, "into 4 chunks, but one has 6 tokens"),
            ({"tensor_format": "thd", "t": torch.ones(4, 1, 4)}, "cu_seqlens must be given"),
            (
                {
                    "tensor_format": "thd",
                    "t": torch.ones(4, 1, 4),
                    "cu_seqlens": torch.tensor([0, 3]),
                },
                "cu_seqlens must rise from 0 to 4",
            ),
        ],
    )
    def test_bad_input_is_named(self, change, message):
        good = {"t": torch.ones(4, 2, 1, 4), "freqs": torch.ones(9, 1, 1, 4)}
        with pytest.raises(ValueError, match=message):
            apply_rotary_pos_emb(**good | change)
