"""Holds what stands in for torch's and Python's own functions under an older torch."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from compat._base.compiling import fixed_numbers
from compat._base.named_tuples import fields_of, replaced
from compat._base.padding import _pad_even_if_empty


@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (0, 0), (2, 0, 3), (0, 2, 3), (2, 3)])
@pytest.mark.parametrize("margins", [(0, 0, 1, 0), (1, 2, 0, 0), (0, 1, 2, 1), (0, 0, 0, 0)])
def test_padding_is_numpys_though_an_axis_is_empty(shape, margins):
    x = torch.randn(shape, requires_grad=True)
    by_axis = [(0, 0)] * (len(shape) - 2) + [margins[2:], margins[:2]]
    expected = torch.from_numpy(np.pad(x.detach().numpy(), by_axis, constant_values=-2))
    padded = _pad_even_if_empty(x, margins, value=-2)
    assert torch.equal(padded, expected)
    assert torch.equal(torch.autograd.grad(padded.sum(), x)[0], torch.ones(shape))


class Line(NamedTuple):
    x: torch.Tensor
    slope: int = 1


def test_a_named_tuple_is_edited_in_one_graph():
    def steeper(x):
        fields = fields_of(replaced(Line(x), slope=3))
        return fields["x"] * fields["slope"]

    assert torch.compile(steeper, backend="eager", fullgraph=True)(torch.ones(1)).item() == 3
    with pytest.raises(TypeError, match="slop"):
        replaced(Line(torch.ones(1)), slop=3)


def test_a_program_follows_a_setting_that_was_fixed_in_it():
    def scaled(x, sizes):
        return x * fixed_numbers("sizes", sizes)[0]

    compiled = torch.compile(scaled, backend="eager", fullgraph=True, dynamic=True)
    assert [compiled(torch.ones(1), [size]).item() for size in (0.5, 0.25)] == [0.5, 0.25]
