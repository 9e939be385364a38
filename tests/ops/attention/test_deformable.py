"""The op against `grid_sample` and hand-worked cases."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import grid_sample

import compat
from compat.mmcv.ops.multi_scale_deform_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn_pytorch,
)

attend = multi_scale_deformable_attn_pytorch


def make(levels=((4, 5), (2, 3)), batch=2, queries=3, heads=2, depth=8, points=2, dtype=None):
    each = (batch, queries, heads, len(levels), points)
    value = torch.randn(batch, sum(map(math.prod, levels)), heads, depth, dtype=dtype)
    locations = torch.rand(*each, 2, dtype=dtype) * 1.6 - 0.3
    weights = torch.randn(each, dtype=dtype)
    for tensor in (value, locations, weights):
        tensor.requires_grad_()
    return value, torch.tensor(levels), locations, weights


def by_grid_sample(value, shapes, locations, weights):
    maps = value.split(shapes.prod(1).tolist(), 1)
    heads = [
        sum(
            torch.einsum(
                "bdqp,bqp->bqd",
                grid_sample(
                    maps[level][:, :, head].mT.unflatten(2, shape),
                    2 * locations[:, :, head, level] - 1,
                    align_corners=False,
                ),
                weights[:, :, head, level],
            )
            for level, shape in enumerate(shapes.tolist())
        )
        for head in range(value.shape[2])
    ]
    return torch.cat(heads, 2)


def with_gradients(function, value, shapes, locations, weights):
    output = function(value, shapes, locations, weights)
    incoming = torch.arange(output.numel()).view(output.shape).cos().to(output.dtype)
    return output, *torch.autograd.grad(output, (value, locations, weights), incoming)


@pytest.mark.verifies("deformable_attention")
@settings(max_examples=60)
@given(
    levels=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=5),
    sizes=st.tuples(
        st.integers(1, 3),
        st.integers(1, 30),
        st.integers(1, 4),
        st.integers(1, 70),
        st.integers(1, 9),
    ),
)
def test_values_and_gradients_are_those_of_grid_sample(backend, levels, sizes):
    inputs = make(levels, *sizes, dtype=torch.float64)
    expected = with_gradients(by_grid_sample, *inputs)
    torch.testing.assert_close(with_gradients(attend, *inputs), expected, rtol=0, atol=1e-11)


def one_sample(pixels, x, y, weight=1.0, dtype=torch.float32):
    value = torch.tensor(pixels, dtype=dtype)
    inputs = value.view(1, -1, 1, 1), torch.tensor([x, y]).view(1, 1, 1, 1, 1, 2)
    leaves = [t.requires_grad_() for t in (*inputs, torch.full((1, 1, 1, 1, 1), weight))]
    results = with_gradients(attend, leaves[0], torch.tensor([value.shape]), *leaves[1:])
    return [result.flatten().tolist() for result in results]


def test_a_hand_worked_sample(backend):
    # A quarter of the way right and half way down from the first pixel's centre.
    assert one_sample([[1, 5], [3, -9]], 0.375, 0.5, weight=2.0) == [
        [2.0],
        [0.75, 0.25, 0.75, 0.25],
        [-16.0, -8.0],
        [1.0],
    ]


@pytest.mark.parametrize("wild", [math.nan, math.inf, -math.inf, 3e38, -3e38, 2.0**31, -1.0, 2.0])
def test_a_location_far_outside_adds_exactly_zero_even_beside_infinities(backend, wild):
    for location in ((wild, 0.5), (0.5, wild), (wild, wild)):
        results = one_sample([[math.inf] * 2] * 2, *location)
        assert results == [[0], [0] * 4, [0, 0], [0]]


def test_a_neighbour_past_the_edge_is_not_read_from_the_next_row(backend):
    assert one_sample([[1, 4], [math.inf, 4]], 1.0, 0.5)[0] == [2.0]


def test_float32_locations_are_not_rounded_to_a_bfloat16_value(backend):
    pixels = [[float(x == 150) for x in range(167)]]
    assert one_sample(pixels, 150.5 / 167, 0.5, dtype=torch.bfloat16)[0] == [1.0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_survives_a_sample_on_its_pixel(backend, dtype):
    value = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(1, 1, 1, -1)
    output = attend(value, [(1, 1)], torch.full((1, 1, 1, 1, 1, 2), 0.5), torch.ones(1, 1, 1, 1, 1))
    torch.testing.assert_close(output.flatten(), value.flatten(), rtol=0, atol=0, equal_nan=True)


def test_autocast_keeps_the_values_dtype(backend):
    value, *others = make()
    with torch.autocast("cpu"):
        assert attend(value.bfloat16(), *others).dtype == torch.bfloat16
        under_autocast = attend(value, *others)
    assert torch.equal(under_autocast, attend(value, *others))


@pytest.mark.parametrize("empty", ["batch", "queries", "heads", "depth", "points"])
def test_an_empty_axis_gives_zero_gradients(backend, empty):
    inputs = make(**{empty: 0})
    output, *grads = with_gradients(attend, *inputs)
    value, _, locations, weights = inputs
    assert output.shape == (len(value), locations.shape[1], value.shape[2] * value.shape[3])
    assert not output.any()
    torch.testing.assert_close(grads, [torch.zeros_like(t) for t in (value, locations, weights)])


def test_start_indices_say_where_the_levels_lie(backend):
    value, shapes, locations, weights = make()
    swapped = torch.cat([value[:, 20:], value[:, :20]], 1)
    starts = torch.tensor([6, 0], dtype=torch.int32)
    actual = MultiScaleDeformableAttnFunction.apply(swapped, shapes, starts, locations, weights, 64)
    torch.testing.assert_close(actual, by_grid_sample(value, shapes, locations, weights))


@pytest.mark.parametrize(
    ("place", "spoil", "message"),
    [
        (0, lambda t: t[:, 1:], "6 rows of spatial_shapes outside value's length of 25"),
        (0, lambda t: t.flatten(2), "value must have shape"),
        (0, lambda t: t.long(), "value must have dtype"),
        (1, lambda t: -t, "spatial_shapes .* must hold sizes from 0"),
        (1, lambda t: t.float(), "spatial_shapes must have dtype"),
        (1, lambda t: t.flatten(), "spatial_shapes must have shape"),
        (2, lambda t: t + 1, r"level_start_index\[1\] is 21"),
        (2, lambda t: t - 1, r"level_start_index\[0\] is -1"),
        (2, lambda t: t[:1], r"level_start_index must have shape \[2\]"),
        (3, lambda t: t[:1], r"sampling_locations must have shape \[2, queries, 2, 2, points, 2\]"),
        (3, lambda t: t.to("meta"), "sampling_locations on meta"),
        (4, lambda t: t[:, :2], r"attention_weights must have shape \[2, 3, 2, 2, 2\]"),
    ],
)
def test_bad_input_is_named(backend, place, spoil, message):
    value, shapes, locations, weights = make()
    args = [value, shapes, torch.tensor([0, 20]), locations, weights]
    args[place] = spoil(args[place])
    with pytest.raises((ValueError, TypeError), match=message):
        MultiScaleDeformableAttnFunction.apply(*args, 64)


@pytest.mark.only_backend("cpu")
def test_the_kernel_checks_the_tables_itself(backend):
    value, shapes, locations, weights = make()
    with pytest.raises(ValueError, match="a level lies outside value"):
        torch.ops.npu_compat.deformable_attention(
            value, shapes, torch.tensor([0, 21]), locations, weights
        )


@pytest.mark.only_backend("cpu")
def test_one_head_on_many_threads_gives_the_same_bits(backend):
    inputs = make(batch=1, queries=301, heads=1, depth=32)
    expected = with_gradients(attend, *inputs)
    torch.set_num_threads(7)
    torch.testing.assert_close(with_gradients(attend, *inputs), expected, rtol=0, atol=0)


@pytest.mark.only_backend("cpu")
def test_backends_agree_on_which_side_of_a_pixel_centre_a_sample_falls(backend):
    value, shapes, _, weights = make([(1, 167)], 1, 167, 1, 4, 1)
    centres = torch.stack([(torch.arange(167) + 0.5) / 167, torch.full((167,), 0.5)], 1)
    inputs = value, shapes, centres.view(1, 167, 1, 1, 1, 2).requires_grad_(), weights
    actual = with_gradients(attend, *inputs)
    with compat.use_backend("reference"):
        torch.testing.assert_close(actual, with_gradients(attend, *inputs), rtol=0, atol=1e-3)


@pytest.mark.only_backend("cpu")
def test_a_second_derivative_is_refused_by_name(backend):
    inputs = make()
    (grad,) = torch.autograd.grad(attend(*inputs).sum(), inputs[2], create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        grad.sum().backward()


def test_torch_func_gives_each_samples_gradient(backend):
    value, shapes, locations, weights = make()

    def loss(one_value, one_location, one_weight):
        return attend(one_value[None], shapes, one_location[None], one_weight[None]).sum()

    (expected,) = torch.autograd.grad(
        by_grid_sample(value, shapes, locations, weights).sum(), value
    )
    actual = torch.func.vmap(torch.func.grad(loss))(value, locations, weights)
    torch.testing.assert_close(actual, expected)


def test_the_function_may_read_only_some_rows_of_the_value(backend):
    value, shapes, locations, weights = make(dtype=torch.float64)
    samples, leaves = (locations[:, :, :, 1:], weights[:, :, :, 1:]), (value, locations, weights)
    actual = MultiScaleDeformableAttnFunction.apply(
        value, shapes[1:], torch.tensor([9]), *samples, 1
    )
    expected = by_grid_sample(value[:, 9:15], shapes[1:], *samples)
    results = [
        [y, *torch.autograd.grad(y.sin().sum(), leaves, retain_graph=True)]
        for y in (actual, expected)
    ]
    torch.testing.assert_close(*results)
    with pytest.raises(ValueError, match="adds up to 6, but value has a length of 26"):
        attend(value, shapes[1:], *samples)
