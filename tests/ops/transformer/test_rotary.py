"""Rotary embedding, against its rotation as a matrix in float64."""

import itertools
from functools import partial

import pytest
import torch

from compat.mindspeed.ops.npu_rotary_position_embedding import npu_rotary_position_embedding

from .helpers import formula


def test_the_worked_case(backend):
    x = torch.tensor([[[[1.0, 2, 3, 4]]]])
    turned = [npu_rotary_position_embedding(x, 0 * x, x**0, mode).flatten() for mode in (0, 1)]
    assert torch.stack(turned).tolist() == [[-3, -4, 1, 2], [-2, 1, -4, 3]]


@pytest.mark.verifies("rotary")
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
