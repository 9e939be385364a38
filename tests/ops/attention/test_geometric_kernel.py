"""The op against a dense formula over padded maps, and hand-worked cases."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import one_hot, pad

from compat._extensions.maptr import geometric_kernel_attention as extension
from compat._ops.attention.geometric_kernel import geometric_kernel_attention as attend

REACH = 3


def make(levels=((4, 5), (2, 3)), batch=2, queries=3, heads=2, depth=8, points=2, dtype=None):
    shapes, each = torch.tensor(levels), (batch, queries, heads, len(levels), points)
    value = torch.randn(batch, sum(map(math.prod, levels)), heads, depth, dtype=dtype)
    pixels = (torch.rand(*each, 2) * (shapes.flip(1)[:, None] + 2 * REACH)).long() - REACH
    starts, weights = shapes.prod(1).cumsum(0) - shapes.prod(1), torch.randn(each, dtype=dtype)
    return [value.requires_grad_(), shapes, starts, pixels, weights.requires_grad_()]


def by_padded_maps(value, shapes, starts, pixels, weights):
    """Each level's edges are repeated outwards, and one-hot rows and columns pick from it."""
    total = 0
    for level, (height, width) in enumerate(shapes.tolist()):
        maps = value.narrow(1, starts[level], height * width).permute(0, 2, 3, 1)
        maps = pad(maps.unflatten(3, (height, width)), [REACH] * 4 + [0, 0], mode="replicate")
        x, y = (pixels[:, :, :, level] + REACH).unbind(-1)
        picks = one_hot(y, height + 2 * REACH).double(), one_hot(x, width + 2 * REACH).double()
        total += torch.einsum("bhdyx,bqhpy,bqhpx,bqhp->bqhd", maps, *picks, weights[:, :, :, level])
    return total.flatten(2)


def incoming(output):
    return torch.arange(output.numel()).view(output.shape).cos().to(output.dtype)


def with_gradients(function, inputs):
    output = function(*inputs)
    return output, *torch.autograd.grad(output, (inputs[0], inputs[4]), incoming(output))


@pytest.mark.verifies("geometric_kernel_attention")
@settings(max_examples=25)
@given(
    levels=st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, max_size=3),
    sizes=st.tuples(*[st.integers(1, most) for most in (3, 5, 3, 70, 9)]),
)
def test_values_and_gradients_follow_the_formula(backend, levels, sizes):
    inputs = make(levels, *sizes, dtype=torch.float64)
    expected = with_gradients(by_padded_maps, inputs)
    torch.testing.assert_close(with_gradients(attend, inputs), expected, rtol=1e-11, atol=1e-11)


def test_a_pixel_outside_takes_the_nearest_however_far_it_is(backend):
    value = torch.tensor([1.0, 2, 3, 4, 5, 6]).view(1, 6, 1, 1)
    pixels = torch.tensor([[1, 0], [-1, 1], [3, -7], [2**32, 2**32], [-(2**63), 2**63 - 1]])
    tables = torch.tensor([[2, 3]]), torch.tensor([0])
    output = attend(value, *tables, pixels.view(1, 5, 1, 1, 1, 2), torch.ones(1, 5, 1, 1, 1))
    assert output.flatten().tolist() == [2, 4, 3, 6, 4]


@pytest.mark.parametrize("empty", ["batch", "queries", "heads", "depth", "points"])
def test_an_empty_axis_gives_zeros(backend, empty):
    inputs = make(**{empty: 0})
    (batch, _, heads, depth), queries = inputs[0].shape, inputs[4].shape[1]
    shapes = (batch, queries, heads * depth), inputs[0].shape, inputs[4].shape
    torch.testing.assert_close(with_gradients(attend, inputs), tuple(map(torch.zeros, shapes)))


def test_maptrs_extension_gives_the_same(backend):
    inputs = make(dtype=torch.float64)
    output = extension.geometric_kernel_attn_cuda_forward(*inputs, 64)
    with torch.no_grad():
        grads = extension.geometric_kernel_attn_cuda_backward(*inputs, incoming(output), 64)
    torch.testing.assert_close((output, *grads), with_gradients(by_padded_maps, inputs))
    with pytest.raises(ValueError, match=r"grad_output must have shape \[2, 3, 16\]"):
        extension.geometric_kernel_attn_cuda_backward(*inputs, output[:1], 64)


@pytest.mark.parametrize(
    ("place", "spoil", "message"),
    [
        (0, lambda t: t[:, 1:], r"level_start_index\[1\] is 20.* value's length of 25"),
        (0, lambda t: t.flatten(2), "value must have shape"),
        (1, lambda t: t - 2, "spatial_shapes .* must hold sizes from 1"),
        (1, lambda t: t + 1, r"level_start_index\[0\] is 0.* 30 rows of spatial_shapes"),
        (2, lambda t: t - 1, r"level_start_index\[0\] is -1"),
        (2, lambda t: t[:1], r"level_start_index must have shape \[2\]"),
        (3, lambda t: t.float(), "sampling_locations must have dtype int32 or int64"),
        (3, lambda t: t[:1], r"sampling_locations must have shape \[2, queries, 2, 2, points, 2\]"),
        (3, lambda t: t.to("meta"), "sampling_locations on meta"),
        (4, lambda t: t[:, :2], r"attention_weights must have shape \[2, 3, 2, 2, 2\]"),
    ],
)
def test_bad_input_is_named(backend, place, spoil, message):
    inputs = make()
    inputs[place] = spoil(inputs[place])
    with pytest.raises((ValueError, TypeError), match=message):
        attend(*inputs)


@pytest.mark.only_backend("cpu")
def test_the_kernel_checks_the_tables_itself(backend):
    value, shapes, *others = make()
    with pytest.raises(ValueError, match="a level lies outside value"):
        torch.ops.npu_compat.geometric_kernel_attention(value, shapes - 2, *others)


@pytest.mark.only_backend("cpu")
def test_many_threads_give_the_same_bits(backend):
    inputs = make(queries=301, depth=40)
    expected = with_gradients(attend, inputs)
    torch.set_num_threads(3)
    torch.testing.assert_close(with_gradients(attend, inputs), expected, rtol=0, atol=0)
