"""Every function against the real torch_scatter, where that is installed. It must be compiled."""

import inspect

import pytest
import torch
from torch.testing import assert_close

from compat import torch_scatter as ours

from ...ops.scatter.loops import scatter_layouts, segment_layouts, with_ties

theirs = pytest.importorskip("torch_scatter")

LAYOUTS = 40
REDUCTIONS = ["sum", "add", "mean", "min", "max"]
every_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.float16, torch.int32, torch.int64], ids=str
)


def assert_same(name, src, *arguments, out=None, rows_with_gradients=None, **options):
    results, gradients = [], []
    for library in (ours, theirs):
        given = {} if out is None else {"out": out.detach().clone()}
        results.append(getattr(library, name)(src, *arguments, **given, **options))
        values = results[-1][0] if isinstance(results[-1], tuple) else results[-1]
        if src.requires_grad:
            weights = torch.arange(values.numel()).view_as(values).to(src.dtype) % 5 - 2
            (gradient,) = torch.autograd.grad(values, src, weights)
            known = torch.tensor(True) if rows_with_gradients is None else rows_with_gradients
            gradients.append(torch.where(known, gradient, 0))
    assert_close(*results, equal_nan=True)
    if gradients:
        assert_close(*gradients)


def full_along(dim, index, shape):
    """The original counts a group's members wrongly if the index is broadcast along `dim`."""
    return (index.dim() == 1 and len(index) == shape[dim]) or index.shape[dim:][:1] == (shape[dim],)


def test_the_names_and_parameters_are_the_same():
    assert set(ours.__all__) == set(theirs.__all__) - {"torch_scatter", "__version__"}
    for name in ours.__all__:
        signatures = [inspect.signature(getattr(library, name)) for library in (ours, theirs)]
        mine, its = ([(p.name, p.default) for p in each.parameters.values()] for each in signatures)
        assert mine == its, name


@every_dtype
@pytest.mark.parametrize("reduction", [*REDUCTIONS, "mul"])
def test_scatter(reduction, dtype, backend):
    for shape, dim, index, full in scatter_layouts(LAYOUTS):
        src, name = with_ties(*shape, dtype=dtype), f"scatter_{reduction}"
        index = index if full_along(dim, index, shape) else full
        if reduction == "mul":  # It has no gradient at 0, and rounds at every step.
            src = src.detach().clamp(-2, 2)
            src = src.masked_fill(src == 0, 1).requires_grad_(dtype.is_floating_point)
        assert_same(name, src, index, dim)
        assert_same(name, src, index, dim - len(shape), dim_size=6)
        out = with_ties(*shape[:dim], 5, *shape[dim + 1 :], dtype=dtype)
        assert_same(name, src, index, dim, out=out)


@every_dtype
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_segments(reduction, dtype, backend):
    for shape, dim, indptr, segments in segment_layouts(LAYOUTS):
        src, out = with_ties(*shape, dtype=dtype), torch.ones(*shape[:dim], 4, *shape[dim + 1 :])
        # It leaves the gradient of a row in no segment unwritten.
        name, known = f"segment_{reduction}_csr", segments >= 0
        if reduction == "mean":  # Its backward raises unless the last pointer ends the rows.
            indptr[..., -1] = shape[dim]
        assert_same(name, src, indptr, rows_with_gradients=known)
        assert_same(name, src, indptr, out=out.to(dtype), rows_with_gradients=known)
        index = torch.randint(4, shape[: dim + 1]).sort().values
        assert_same(f"segment_{reduction}_coo", src, index)
        assert_same(f"segment_{reduction}_coo", src, index, dim_size=6)
        # It starts the first group from the first slice of `out`, whichever group that is.
        assert_same("segment_coo", src.detach(), index, out=out.to(dtype), reduce=reduction)


@every_dtype
def test_gathers(dtype):
    for shape, dim, indptr, _ in segment_layouts(LAYOUTS):
        src = with_ties(*shape[:dim], 4, *shape[dim + 1 :], dtype=dtype)
        assert_same("gather_csr", src, indptr, out=with_ties(*shape, dtype=dtype))
        indptr[..., 0], indptr[..., -1] = 0, shape[dim]
        assert_same("gather_csr", src, indptr)
        assert_same("gather_coo", src, torch.randint(4, shape[: dim + 1]).sort().values)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "std"])
def test_composites(name, backend):
    for shape, dim, _, full in scatter_layouts(LAYOUTS):
        # A deviation of 0 has a gradient of NaN there.
        src = torch.randn(shape, dtype=torch.float64, requires_grad=name.endswith("softmax"))
        assert_same(f"scatter_{name}", src, full, dim)
        assert_same(f"scatter_{name}", src, full, dim, dim_size=6)


@pytest.mark.parametrize("name", ["min", "max", "sum", "mean", "logsumexp"])
def test_values_that_are_not_finite(name, backend):
    values = torch.tensor([torch.nan, -torch.inf, 1, -2, *[torch.inf] * (name != "logsumexp")])
    src = values[torch.randint(len(values), (300, 9))]
    assert_same(f"scatter_{name}", src, torch.randint(150, (300,)), 0)


@pytest.mark.parametrize("name", [*REDUCTIONS, "mul"])
def test_an_empty_source(name):
    for options in ({}, {"dim_size": 2}, {"out": torch.ones(2, 3)}):
        assert_same(f"scatter_{name}", torch.zeros(0, 3), torch.zeros(0).long(), 0, **options)
