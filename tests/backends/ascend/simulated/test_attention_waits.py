"""Layers that share their sequences' lengths wait for the device once between them."""

import contextlib

import pytest
import torch
from costs import measure

from compat.flash_attn import flash_attn_varlen_qkvpacked_func
from compat.xformers.ops import fmha


@pytest.mark.parametrize(
    ("mode", "waits"), [(contextlib.nullcontext, 1), (torch.inference_mode, 4)]
)
def test_checking_max_seqlen_adds_no_wait(mode, waits):
    """Torch cannot tell whether a tensor of inference mode has changed, so each layer reads it.

    The op then reads our copy of it, once for all layers.
    """

    def layers(qkv, starts):
        return [flash_attn_varlen_qkvpacked_func(qkv, starts, 5) for _ in range(3)]

    with mode():
        inputs = torch.randn(8, 3, 2, 16).half().npu(), torch.tensor([0, 3, 8]).int().npu()
        assert measure(layers, *inputs, backend=None).waits <= waits


def test_a_block_diagonal_mask_is_read_once_even_in_inference_mode():
    def layers(x):
        mask = fmha.BlockDiagonalMask.from_seqlens([3, 5])
        return [fmha.memory_efficient_attention(x, x, x, mask) for _ in range(3)]

    with torch.inference_mode():
        assert measure(layers, torch.randn(1, 8, 2, 16).half().npu(), backend=None).waits == 1
