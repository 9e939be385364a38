"""`compat.rotary`, against the functions that it replaces."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from compat import rotary

from ...ops.transformer.helpers import formula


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
