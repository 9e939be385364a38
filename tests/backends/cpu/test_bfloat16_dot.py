"""Products by bfloat16's dot product: the CPU's, and the baseline build's formula."""

from importlib import import_module

import pytest
import torch

import compat
from compat._ops import sparse
from compat._ops.sparse.geometry import sample_indices
from compat.backends._shared import compiled as _compiled
from compat.backends.cpu import _native
from compat.backends.cpu.sparse import conv as sparse_conv
from compat.dispatch import Draw

pytestmark = pytest.mark.only_backend("cpu")


@pytest.fixture(params=["instruction", "formula"])
def dtypes_multiplied(request, monkeypatch):
    if request.param == "instruction":
        if not _native.has_bfloat16_dot():
            pytest.skip("this CPU has no fast dot product for bfloat16")
        kernels = _native.native()
    elif _compiled.instruction_set() == "neon":
        pytest.skip("Arm has no baseline build")
    else:
        kernels = import_module("compat.backends.cpu._kernels_baseline")
    seen = []

    class Watched:
        column_sums = kernels.column_sums

        def sparse_conv(self, features, *rest):
            seen.append(features.dtype)
            return kernels.sparse_conv(features, *rest)

        def sparse_conv_weight_grad(self, *args):
            seen.append(torch.bfloat16 if args[-1] else torch.float32)
            return kernels.sparse_conv_weight_grad(*args)

    monkeypatch.setattr(sparse_conv, "native", Watched)
    monkeypatch.setattr(sparse_conv, "has_bfloat16_dot", lambda: True)
    return seen


@pytest.mark.parametrize(
    ("rows", "ins", "outs", "offset", "by_dot_product"),
    [
        (1500, 16, 32, 0, [True, True, True]),
        (77, 70, 6, 2, [True, True, True]),
        (77, 5, 18, 0, [False, True, True]),
        (77, 4, 7, 0, [True, False, True]),
        (77, 4, 8, 1, [False, True, True]),
        (0, 4, 8, 0, [True, True, True]),
    ],
)
def test_results_are_float64s_rounded_once(
    backend, dtypes_multiplied, rows, ins, outs, offset, by_dot_product
):
    draw, shape = Draw(torch.bfloat16), (9, 14, 11)
    indices, window = sample_indices(draw, rows, shape), sparse.make_window(3, 3, 2, 1)
    geometry = sparse.strided_geometry(indices, shape, 2, window)
    features = draw.normal(offset + rows * ins)[offset:].view(rows, ins)
    inputs = features, draw.normal(outs, 3, 3, 3, ins), draw.normal(outs)
    grad = draw.normal(len(geometry.out_indices), outs)

    def results(dtype):
        cast = [tensor.to(dtype) for tensor in inputs]
        output = sparse.sparse_conv(*cast, geometry)
        return output, *torch.autograd.grad(output, cast, grad.to(dtype))

    actual = results(torch.bfloat16)
    assert [dtype == torch.bfloat16 for dtype in dtypes_multiplied] == by_dot_product
    with compat.use_backend("reference"):
        for ours, exact in zip(actual, results(torch.float64), strict=True):
            assert ours.dtype == torch.bfloat16
            torch.testing.assert_close(ours.double(), exact, rtol=2**-8, atol=1e-4)


def test_a_dense_weights_gradient_by_the_formula(backend):
    if _compiled.instruction_set() == "neon":
        pytest.skip("Arm has no baseline build")
    kernels = import_module("compat.backends.cpu._kernels_baseline")
    grad, x = (torch.randn(99, columns).bfloat16() for columns in (199, 261))
    actual, exact = kernels.weight_gradient(grad, x, True), grad.double().T @ x.double()
    torch.testing.assert_close(actual.double(), exact, rtol=1e-5, atol=1e-4)
