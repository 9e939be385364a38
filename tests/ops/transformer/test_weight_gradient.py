"""The product that is added to `main_grad`, against float64."""

import math

import pytest
import torch
from torch.testing import assert_close

import compat
from compat._ops.transformer.weight_gradient import add_weight_gradient

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


@pytest.mark.verifies("weight_gradient")
@pytest.mark.parametrize("dtype", [HALF, BRAIN])
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(1, 1, 1), (37, 19, 75), (101, 199, 261)])
def test_16_bit_factors_are_summed_in_float32(backend, dtype, overwrite, rows, outputs, inputs):
    grad, x = torch.randn(outputs, rows, 3).to(dtype).permute(1, 2, 0), torch.randn(rows, 3, inputs)
    x, before = x.to(dtype).requires_grad_(), torch.randn(outputs, inputs)
    total = torch.full_like(before, math.nan) if overwrite else before.clone()
    with torch.autocast("cpu"):
        add_weight_gradient(total, grad, x, overwrite)
    product = torch.einsum("sbo,sbi->oi", grad.double(), x.detach().double())
    assert_close(total.double(), product if overwrite else before + product, rtol=1e-5, atol=1e-4)
    assert not total.requires_grad


@pytest.mark.parametrize(
    ("factors", "total_dtype"), [(BRAIN, BRAIN), (SINGLE, SINGLE), (SINGLE, BRAIN), (HALF, BRAIN)]
)
def test_other_dtypes_round_once(factors, total_dtype):
    ones, total = torch.ones(514, 1, dtype=factors), torch.full((1, 1), 2, dtype=total_dtype)
    add_weight_gradient(total, ones, ones)
    assert total.item() == 516  # Rounding the product to bfloat16 first would give 512.


def test_no_rows_add_nothing():
    total, nothing = torch.ones(2, 2), torch.ones(0, 2, dtype=BRAIN)
    add_weight_gradient(total, nothing, nothing)
    assert total.sum() == 4
    add_weight_gradient(total, nothing, nothing, overwrite=True)
    assert not total.any()


def test_a_shadowed_call_adds_once(add_backend):
    @add_backend("in_place").kernel("weight_gradient")
    def kernel(grad, x, total, overwrite, in_place):
        return (total.add_ if in_place else total.add)(grad.T.float() @ x.float())

    total, ones = torch.ones(2, 2), torch.ones(3, 2, dtype=BRAIN)
    with compat.shadow() as report:
        add_weight_gradient(total, ones, ones)
    assert (total.unique().tolist(), report.calls_checked, report.mismatches) == ([4], 1, [])


@pytest.mark.parametrize(
    ("total", "grad", "message"),
    [
        (torch.ones(3, 2), torch.ones(4, 2), r"main_grad must have shape \[2, 3\]"),
        (torch.ones(2, 3), torch.ones(5, 2), "same rows and dtype"),
        (torch.ones(2, 3), torch.ones(4, 2).half(), "same rows and dtype"),
    ],
)
def test_bad_input_is_named(total, grad, message):
    with pytest.raises(ValueError, match=message):
        add_weight_gradient(total, grad, torch.ones(4, 3))
