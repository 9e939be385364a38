import itertools
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from compat import rotary
from compat.mindspeed.ops.npu_rotary_position_embedding import npu_rotary_position_embedding
from compat.transformer_engine.pytorch.attention.rope import (
    RotaryPositionEmbedding,
    apply_rotary_pos_emb,
)


def formula(x, cos, sin, mode):
    """R as a matrix."""
    size = x.shape[-1]
    turn = x.new_zeros(size, size)
    for j in range(size // 2):
        a, b = (2 * j, 2 * j + 1) if mode else (j, j + size // 2)
        turn[b, a], turn[a, b] = -1, 1
    return x * cos + x @ turn * sin


def test_the_worked_case(backend):
    x = torch.tensor([[[[1.0, 2, 3, 4]]]])
    turned = [npu_rotary_position_embedding(x, 0 * x, x**0, mode).flatten() for mode in (0, 1)]
    assert torch.stack(turned).tolist() == [[-3, -4, 1, 2], [-2, 1, -4, 3]]


@pytest.mark.parametrize("mode", [0, 1])
def test_every_broadcast_is_rounded_once(backend, compare, dtype, mode):
    for table in itertools.product((1, 2), (1, 5), (1, 3), [38]):
        x = (100 * torch.randn(3, 38, 5, 2)).to(dtype).permute(3, 2, 0, 1).requires_grad_()
        cos, sin = (torch.randn(table).to(dtype).requires_grad_() for _ in range(2))
        ours = partial(npu_rotary_position_embedding, mode=mode)
        y = compare(ours, partial(formula, mode=mode), x, cos, sin)
        assert (y.dtype, y.is_contiguous()) == (dtype, True)


@pytest.mark.parametrize("learned", ["cos", "sin"])
def test_one_table_alone_learns_over_many_rows(backend, compare, learned):
    fixed = {
        "x": torch.randn(1, 64, 32, 2),
        "cos": torch.randn(1, 1, 1, 2),
        "sin": torch.randn(1, 1, 1, 2),
    }
    compare(
        lambda table: npu_rotary_position_embedding(**fixed | {learned: table}),
        lambda table: formula(
            **{k: t.double() for k, t in fixed.items()} | {learned: table}, mode=0
        ),
        fixed[learned].clone().requires_grad_(),
    )


def test_x_is_not_kept_when_no_table_learns(backend):
    x, table, kept = torch.randn(2, 3, 5, 8, requires_grad=True), torch.randn(1, 3, 1, 8), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda t: t):
        npu_rotary_position_embedding(x, table, table)
    assert set(kept) == {table.numel()}


def test_second_derivatives(backend):
    x, cos, sin = (torch.randn(1, 2, n, 4).double() for n in (3, 1, 1))
    turn = partial(npu_rotary_position_embedding, cos=cos, sin=sin)
    assert torch.autograd.gradgradcheck(turn, x.requires_grad_())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(3, 2, 4)}, "x must have shape"),
        ({"x": torch.ones(2, 3, 2, 4).long()}, "x must have dtype"),
        ({"cos": torch.ones(1, 3, 1, 2)}, "cos must have shape"),
        ({"sin": torch.ones(2, 3, 1, 4)}, "but sin has"),
        (dict.fromkeys(["cos", "sin"], torch.ones(1, 2, 1, 4)), "cos must broadcast"),
        (dict.fromkeys(["x", "cos", "sin"], torch.ones(1, 1, 1, 3)), "must be even"),
        ({"mode": 2}, "mode"),
    ],
)
def test_mindspeeds_errors(change, message):
    good = {"x": torch.ones(2, 3, 2, 4)} | dict.fromkeys(["cos", "sin"], torch.ones(1, 3, 1, 4))
    with pytest.raises(RuntimeError, match=message):
        npu_rotary_position_embedding(**good | change)


@pytest.mark.oracle("transformers")
@pytest.mark.parametrize("axis", [1, 2])
def test_transformers_function(backend, axis):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb as theirs

    q, k = (torch.randn(2, 5, heads, 6).transpose(2, axis) for heads in (4, 2))
    args = q, k, torch.randn(2, 5, 6), torch.randn(2, 5, 6), axis
    assert_close(rotary.apply_rotary_pos_emb(*args), theirs(*args))


@pytest.mark.oracle("diffusers")
def test_diffusers_function(backend):
    from diffusers.models.embeddings import apply_rotary_emb as theirs

    x, tables = torch.randn(2, 5, 5, 6), (torch.randn(5, 6), torch.randn(5, 6))
    calls = [(tables, True, *options) for options in itertools.product((-1, -2), (1, 2))]
    for args in [*calls, (torch.randn(2, 5, 3, dtype=torch.complex128), False)]:
        assert_close(rotary.apply_rotary_emb(x, *args), theirs(x, *args))


def test_torch_npus_function(backend):
    x, cos, sin = torch.randn(5, 3, 6), torch.randn(5, 1, 6), torch.randn(5, 1, 6)
    assert_close(rotary.npu_rotary_mul(x, cos, sin, "interleave"), formula(x, cos, sin, 1))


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
            ({"cp_size": 2, "t": torch.ones(3, 2, 1, 4)}, "cp_size chunks"),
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
