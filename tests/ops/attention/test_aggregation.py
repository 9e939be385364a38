"""The op against a dense formula, `grid_sample` and hand-worked cases."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from compat._extensions.sparse4d import deformable_aggregation_ext as extension
from compat._ops.attention.aggregation import deformable_aggregation as aggregate
from compat.backends.reference.attention import aggregation as reference

CAMERAS = [[(4, 5), (2, 3)], [(3, 2), (1, 4)]]
LEARNT = 0, 3, 4


def make(cameras=CAMERAS, batch=2, anchors=3, points=4, groups=2, depth=3, dtype=torch.float64):
    shapes, views = torch.tensor(cameras), (batch, anchors, points, len(cameras))
    sizes = shapes.prod(2)
    starts = sizes.flatten().cumsum(0).view(sizes.shape) - sizes
    features = torch.randn(batch, int(sizes.sum()), groups * depth, dtype=dtype)
    locations = torch.rand(*views, 2, dtype=dtype) * 1.4 - 0.2
    weights = torch.randn(*views, shapes.shape[1], groups, dtype=dtype)
    for tensor in (features, locations, weights):
        tensor.requires_grad_()
    return [features, shapes, starts, locations, weights]


def by_tents(features, shapes, starts, locations, weights):
    """Every pixel takes part in every sample, by a tent over its distance along each axis."""

    def tents(location, size):
        distance = location[..., None] * size - (torch.arange(size) + 0.5)
        return (1 - distance.abs()).relu() * ((location > 0) & (location < 1))[..., None]

    total = 0
    for camera, levels in enumerate(shapes.tolist()):
        x, y = locations[:, :, :, camera].unbind(-1)
        for level, (height, width) in enumerate(levels):
            maps = features.narrow(1, starts[camera, level], height * width)
            maps = maps.unflatten(2, (weights.shape[5], -1)).unflatten(1, (height, width))
            shares = tents(y, height), tents(x, width), weights[:, :, :, camera, level]
            total += torch.einsum("byxgd,bapy,bapx,bapg->bagd", maps, *shares)
    return total.flatten(2)


def incoming(output):
    return torch.arange(output.numel()).view(output.shape).cos().to(output.dtype)


def with_gradients(function, inputs):
    output = function(*inputs)
    return output, *torch.autograd.grad(output, [inputs[i] for i in LEARNT], incoming(output))


def through_the_extension(inputs):
    output = extension.deformable_aggregation_forward(*inputs)
    totals = [torch.ones_like(inputs[i]) for i in LEARNT]
    extension.deformable_aggregation_backward(*inputs, incoming(output), *totals)
    return output, *[total - 1 for total in totals]


@pytest.mark.verifies("deformable_aggregation")
@settings(max_examples=25)
@given(
    counts=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    sizes=st.tuples(*[st.integers(1, most) for most in (3, 5, 4, 3, 35)]),
)
def test_values_and_gradients_follow_the_formula(backend, counts, sizes):
    inputs = make(torch.randint(1, 6, (*counts, 2)).tolist(), *sizes)
    expected = with_gradients(by_tents, inputs)
    torch.testing.assert_close(with_gradients(aggregate, inputs), expected, rtol=1e-11, atol=1e-11)


def test_a_point_on_the_edge_or_beyond_is_dropped(backend):
    features = torch.tensor([4.0, 8]).view(1, 2, 1).requires_grad_()
    xs = torch.tensor([0.5, 0.125, 0, 1, -0.01, 1.01, math.nan, math.inf])
    locations = torch.stack([xs, torch.full((8,), 0.5)], 1).view(1, 8, 1, 1, 2).requires_grad_()
    weights = torch.tensor([1, 1, *[math.nan] * 6]).view(1, 8, 1, 1, 1, 1).requires_grad_()
    output = aggregate(features, torch.tensor([[[1, 2]]]), torch.tensor([[0]]), locations, weights)
    output.sum().backward()
    # The second point lies a quarter of a pixel before the first centre, towards the zeros.
    assert output.flatten().tolist() == weights.grad.flatten().tolist() == [6, 3, *[0] * 6]
    assert locations.grad[..., 0].flatten().tolist() == [8, 8, *[0] * 6]
    assert features.grad.flatten().tolist() == [1.25, 0.5]


def test_cameras_may_share_their_rows(backend):
    inputs = make()
    inputs[2] = torch.tensor([[0, 20], [3, 20]])
    torch.testing.assert_close(with_gradients(aggregate, inputs), with_gradients(by_tents, inputs))


def test_frozen_features_leave_the_other_gradients_alone(backend):
    inputs = make()
    _, _, *expected = with_gradients(by_tents, inputs)
    output = aggregate(inputs[0].detach(), *inputs[1:])
    torch.testing.assert_close(torch.autograd.grad(output, inputs[3:], incoming(output)), expected)


@pytest.mark.parametrize("empty", ["batch", "anchors", "points", "depth"])
def test_an_empty_axis_gives_zeros(backend, empty):
    inputs = make(**{empty: 0}, dtype=torch.float32)
    shapes = [(*inputs[3].shape[:2], inputs[0].shape[2]), *[inputs[i].shape for i in LEARNT]]
    torch.testing.assert_close(with_gradients(aggregate, inputs), tuple(map(torch.zeros, shapes)))


def test_sparse4ds_extension_adds_to_its_buffers(backend):
    inputs = make()
    torch.testing.assert_close(through_the_extension(inputs), with_gradients(by_tents, inputs))
    totals = [torch.zeros_like(inputs[i]) for i in LEARNT]
    grad = torch.ones(2, 3, 6, dtype=torch.float64)
    with pytest.raises(ValueError, match="grad_weights must have shape"):
        extension.deformable_aggregation_backward(*inputs, grad, *totals[:2], totals[2][:1])
    assert not totals[0].any()


def test_the_extension_takes_version_2s_layout(backend):
    features, shapes, starts, locations, weights = inputs = make([CAMERAS[0]] * 3, points=1)
    older = (
        features.unflatten(1, (3, -1)),
        shapes[0],
        starts[0],
        locations[:, :, 0],
        weights[:, :, 0],
    )
    for actual, expected in zip(
        through_the_extension(older), with_gradients(by_tents, inputs), strict=True
    ):
        torch.testing.assert_close(actual.reshape(expected.shape), expected)


@pytest.mark.parametrize(
    ("place", "spoil", "message"),
    [
        (0, lambda t: t[:, 1:], r"scale_start_index\[1, 1\] is 32.* mc_ms_feat's length of 35"),
        (0, lambda t: t[:, :, 1:], "2 groups, which must divide mc_ms_feat's 5 channels"),
        (0, lambda t: t.long(), "mc_ms_feat must have dtype"),
        (1, lambda t: -t, "spatial_shape .* must hold sizes from 0"),
        (1, lambda t: t[0], r"spatial_shape must have shape \[cameras, levels, 2\]"),
        (2, lambda t: t - 1, r"scale_start_index\[0, 0\] is -1"),
        (2, lambda t: t.float(), "scale_start_index must have dtype"),
        (3, lambda t: t[:1], r"sampling_location must have shape \[2, anchors, points, 2, 2\]"),
        (3, lambda t: t.to("meta"), "sampling_location on meta"),
        (4, lambda t: t[:, :2], r"weights must have shape \[2, 3, 4, 2, 2, groups\]"),
        (4, lambda t: t[..., :0], "weights has 0 groups"),
    ],
)
def test_bad_input_is_named(backend, place, spoil, message):
    inputs = make()
    inputs[place] = spoil(inputs[place])
    with pytest.raises((ValueError, TypeError), match=message):
        aggregate(*inputs)


@pytest.mark.only_backend("reference")
def test_the_reference_works_in_runs_and_keeps_no_samples(backend, monkeypatch):
    monkeypatch.setattr(reference, "_VALUES_ON_A_CPU", 2**13)
    inputs, kept = make(anchors=50, depth=16), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        aggregate(*inputs)
    samples = inputs[4].nbytes * 16
    assert sum(kept.values()) < samples / 2
    torch.testing.assert_close(with_gradients(aggregate, inputs), with_gradients(by_tents, inputs))


@pytest.mark.only_backend("cpu")
def test_the_kernel_checks_the_tables_itself(backend):
    features, shapes, starts, *samples = make()
    with pytest.raises(ValueError, match="a level lies outside value"):
        torch.ops.npu_compat.deformable_aggregation(features, shapes, starts + 1, *samples)


@pytest.mark.only_backend("cpu")
def test_many_threads_give_the_same_bits(backend):
    inputs = make([[(30, 31)]] * 2, anchors=301, depth=40, dtype=torch.float32)
    expected = with_gradients(aggregate, inputs)
    torch.set_num_threads(3)
    torch.testing.assert_close(with_gradients(aggregate, inputs), expected, rtol=0, atol=0)
