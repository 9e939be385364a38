"""The scatter and segment functions, against loops over each element and cases worked by hand."""

import math

import pytest
import torch

import compat
from compat import torch_scatter as ts

from .loops import (
    assert_same_with_gradients,
    reduce_by_loop,
    scatter_layouts,
    segment_layouts,
    with_ties,
)

NAN, INF = math.nan, math.inf
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def values_and_winners(result):
    return result if isinstance(result, tuple) else (result, None)


@pytest.mark.verifies("scatter_reduce")
@pytest.mark.parametrize("with_out", [False, True], ids=["new", "out"])
@pytest.mark.parametrize("reduction", ["sum", "mean", "min", "max"])
def test_a_scatter_matches_a_loop_however_its_index_broadcasts(reduction, with_out, backend):
    check_scatters(reduction, with_out)


@pytest.mark.verifies("scatter_product")
@pytest.mark.parametrize("with_out", [False, True], ids=["new", "out"])
def test_a_product_matches_a_loop_and_has_its_gradient_at_zero(with_out):
    check_scatters("mul", with_out)


def check_scatters(reduction, with_out):
    for shape, dim, index, full in scatter_layouts(15):
        src = with_ties(*shape)
        start = with_ties(*shape[:dim], 5, *shape[dim + 1 :]) if with_out else None
        out = start.clone() if with_out else None
        function = getattr(ts, f"scatter_{reduction}")
        values, winners = values_and_winners(function(src, index, dim - len(shape), out, 5))
        expected, expected_winners = reduce_by_loop(src, full, dim, 5, reduction, start)
        assert values is out if with_out else values.is_contiguous()
        assert_same_with_gradients(values, expected, src, *[start] * with_out)
        assert winners is None or torch.equal(winners, expected_winners)


@pytest.mark.verifies("segment_reduce")
@pytest.mark.parametrize("reduction", ["sum", "mean", "min", "max"])
def test_segments_match_a_loop_however_their_pointers_broadcast(reduction, backend):
    for turn, (shape, dim, indptr, segments) in enumerate(segment_layouts(15)):
        src = with_ties(*shape)
        expected, expected_winners = reduce_by_loop(src, segments, dim, 4, reduction)
        out = torch.full_like(expected, 9) if turn % 2 else None
        function = getattr(ts, f"segment_{reduction}_csr")
        values, winners = values_and_winners(function(src, indptr, out))
        assert out is None or values is out
        assert_same_with_gradients(values, expected, src)
        assert winners is None or torch.equal(winners, expected_winners)


@pytest.mark.parametrize("reduction", ["sum", "mean", "min", "max"])
def test_a_sorted_index_lies_along_its_last_axis(reduction, backend):
    src, index = with_ties(2, 7, 3), torch.randint(1, 4, (2, 7)).sort().values
    start = with_ties(2, 4, 3)
    function = getattr(ts, f"segment_{reduction}_coo")
    values, winners = values_and_winners(function(src, index, start.clone()))
    expected = reduce_by_loop(src, index[..., None].expand_as(src), 1, 4, reduction, start)
    assert_same_with_gradients(values, expected[0], src, start)
    assert winners is None or torch.equal(winners, expected[1])


@pytest.mark.parametrize("channels", [1, 11])
@pytest.mark.parametrize(("reduction", "sign"), [("max", 1), ("min", -1)])
def test_ties_empty_groups_and_values_that_never_win(reduction, sign, channels, backend):
    lowest = torch.finfo(torch.float32).min
    column = torch.tensor([-2, -1, -1, NAN, -5, NAN, -INF, 3, INF, lowest]) * sign
    src, index = column[:, None].repeat(1, channels), torch.tensor([0, 0, 0, 2, 2, 3, 3, 4, 4, 5])
    for values, winners in (
        getattr(ts, f"scatter_{reduction}")(src, index, 0),
        getattr(ts, f"segment_{reduction}_csr")(src, torch.tensor([0, 3, 3, 5, 7, 9, 10])),
    ):
        assert (values.T * sign).tolist() == [[-1, 0, -5, 0, INF, lowest]] * channels
        assert winners.T.tolist() == [[1, 10, 4, 10, 8, 9]] * channels


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_keep_their_dtype_and_their_extremes(dtype, backend):
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    src, index = (
        torch.tensor([least, least, most, 3, 4], dtype=dtype),
        torch.tensor([0, 0, 1, 3, 3]),
    )
    pointers = torch.tensor([0, 2, 3, 3, 5])
    for name, values, winners in [
        ("max", [least, most, 0, 4], [0, 2, 5, 4]),
        ("min", [least, most, 0, 3], [0, 2, 5, 3]),
        ("sum", [0, most, 0, 7], None),  # The first wraps around, as torch's sums do.
    ]:
        for result in (
            getattr(ts, f"scatter_{name}")(src, index),
            getattr(ts, f"segment_{name}_csr")(src, pointers),
        ):
            found, places = values_and_winners(result)
            assert (found.dtype, found.tolist()) == (dtype, values)
            assert places is None or places.tolist() == winners


def test_a_mean_of_integers_rounds_down_in_a_scatter_and_towards_zero_in_a_segment(backend):
    src = torch.tensor([-3, -4, 100, 101], dtype=torch.int8)
    index, pointers = torch.tensor([0, 0, 2, 2]), torch.tensor([0, 2, 2, 4])
    assert ts.scatter_mean(src, index).tolist() == [-4, 0, 100]
    assert ts.segment_mean_coo(src, index).tolist() == [-3, 0, 100]
    assert ts.segment_mean_csr(src, pointers).tolist() == [-3, 0, 100]
    assert (
        ts.scatter_mean(src, index).dtype == ts.segment_mean_csr(src, pointers).dtype == src.dtype
    )


def test_a_sum_takes_booleans_and_complex_numbers(backend):
    index = torch.tensor([0, 0, 2])
    assert ts.scatter_sum(torch.tensor([True, True, False]), index).tolist() == [True, False, False]
    src = torch.tensor([[1 + 2j, 5j], [3 - 1j, 1], [1j, 2]])
    assert ts.scatter_sum(src, index, 0).tolist() == [[4 + 1j, 1 + 5j], [0, 0], [1j, 2]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bits_count_and_add_past_their_precision(dtype, backend):
    src, index = torch.full((5000,), 30, dtype=dtype), torch.zeros(5000, dtype=torch.int64)
    assert ts.scatter_mean(src, index).tolist() == [30]
    assert ts.scatter_mean(src, index, out=src.new_zeros(1)).tolist() == [30]
    assert ts.segment_csr(src, torch.tensor([0, 5000]), reduce="mean").tolist() == [30]


@pytest.mark.parametrize("reduction", ["sum", "mean", "min", "max"])
def test_second_derivatives_are_right(reduction, backend):
    src = torch.randn(7, 5, dtype=torch.float64, requires_grad=True)
    index, pointers = torch.tensor([3, 0, 3, 1, 0, 3, 3]), torch.tensor([1, 3, 3, 6])
    for function in (
        lambda src: ts.scatter(src, index, 0, reduce=reduction).square(),
        lambda src: ts.segment_csr(src, pointers, reduce=reduction).square(),
    ):
        assert torch.autograd.gradgradcheck(function, src, fast_mode=True)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (0, 0, 2)], ids=str)
@pytest.mark.parametrize("reduction", ["sum", "mean", "min", "max"])
def test_an_empty_source_gives_zeros_and_a_gradient(reduction, shape):
    src, nothing = torch.zeros(shape, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    for result, length in [
        (ts.scatter(src, nothing, 0, reduce=reduction), 0),
        (ts.scatter(src, nothing, 0, dim_size=2, reduce=reduction), 2),
        (ts.scatter_mul(src, nothing, 0, dim_size=2), 2),
        (ts.segment_coo(src, nothing, reduce=reduction), 0),
        (ts.segment_csr(src, nothing, reduce=reduction), 0),
        (ts.segment_csr(src, torch.tensor([0, 0, 0]), reduce=reduction), 2),
    ]:
        assert torch.equal(result, torch.zeros(length, *shape[1:]))
        assert torch.autograd.grad(result.sum(), src)[0].shape == shape


def test_a_strided_out_is_written_and_nothing_beside_it(backend):
    memory = torch.zeros(3, 4)
    ts.scatter_max(torch.tensor([1.0, 2, 3]), torch.tensor([2, 0, 2]), out=memory[:, 1])
    assert memory.tolist() == [[0, 2, 0, 0], [0, 0, 0, 0], [0, 3, 0, 0]]


@pytest.mark.only_backend("cpu")
@pytest.mark.parametrize("reduction", ["mean", "max"])
def test_a_call_that_threads_share_gives_the_same_bits_on_any_number(reduction, backend):
    src, index = torch.randn(4000, 45, requires_grad=True), torch.randint(700, (4000,))
    indptr = torch.randint(4001, (701,)).sort().values

    def run(threads):
        torch.set_num_threads(threads)
        results = [
            ts.scatter(src, index, 0, reduce=reduction),
            ts.segment_csr(src, indptr, reduce=reduction),
        ]
        return results, [torch.autograd.grad(each, src, each.detach()) for each in results]

    expected = run(1)
    torch.testing.assert_close(run(3), expected, rtol=0, atol=0)
    with compat.use_backend("reference"):
        torch.testing.assert_close(run(1), expected)
