"""The sparse kernels beyond the registry's samples: random geometries, big inputs, bad tables."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import compat
from compat._ops import sparse
from compat._ops.sparse.geometry import sample_indices
from compat.backends.cpu.sparse.geometry import tables_of
from compat.dispatch import Draw

on_cpu = pytest.mark.only_backend("cpu")
BUILDERS = [sparse.submanifold_geometry, sparse.strided_geometry, sparse.transposed_geometry]


def conv_with_gradients(
    build, indices, shape, window, channels, inverse=False, dtype=torch.float64
):
    draw = Draw(dtype)
    geometry = build(indices, shape, 2, window)
    rows = len(geometry.out_indices if inverse else indices)
    inputs = (
        draw.normal(rows, channels[0]),
        draw.normal(channels[1], *window.size, channels[0]),
        draw.normal(channels[1]),
    )
    output = sparse.sparse_conv(*inputs, geometry, inverse)
    return (
        geometry.out_indices,
        output,
        *torch.autograd.grad(output, inputs, draw.normal(*output.shape)),
    )


@on_cpu
@settings(max_examples=200)
@given(st.data())
def test_random_geometries_match_the_reference(backend, data):
    axes = data.draw(st.integers(1, 4))

    def each(values):
        return data.draw(st.tuples(*[values] * axes))

    build = data.draw(st.sampled_from(BUILDERS))
    longest = 5 if axes < 3 else 3
    sizes = st.integers(1, longest).filter(lambda k: k % 2 or build != sparse.submanifold_geometry)
    window = sparse.make_window(
        axes, each(sizes), each(st.integers(1, 3)), each(st.integers(0, 3)), each(st.integers(1, 3))
    )
    shape = each(st.integers(1, 17))
    assume(min(sparse.strided_shape(shape, window)) > 0 or build != sparse.strided_geometry)
    assume(min(sparse.transposed_shape(shape, window)) > 0 or build != sparse.transposed_geometry)
    indices = sample_indices(Draw(torch.int32), data.draw(st.integers(0, 150)), shape)
    if data.draw(st.booleans()):
        indices = indices.unique(dim=0)
    channels = data.draw(st.tuples(st.integers(1, 40), st.integers(1, 40)))
    args = build, indices, shape, window, channels, data.draw(st.booleans())
    actual = conv_with_gradients(*args)
    with compat.use_backend("reference"):
        torch.testing.assert_close(actual, conv_with_gradients(*args), rtol=0, atol=1e-11)


@on_cpu
@pytest.mark.parametrize("build", BUILDERS)
def test_many_tiles_and_pieces_give_the_same_bits_on_any_thread_count(backend, build):
    shape = (12, 60, 50)
    indices = sample_indices(Draw(torch.int32), 20_000, shape)
    args = build, indices, shape, sparse.make_window(3, 3, 2, 1), (24, 40), False, torch.float32
    results = []
    for threads in (1, 2, 7):
        torch.set_num_threads(threads)
        results.append(conv_with_gradients(*args))
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)
    with compat.use_backend("reference"):
        for actual, expected in zip(results[0], conv_with_gradients(*args), strict=True):
            assert (actual - expected).abs().max() <= 1e-5 * expected.abs().max()


@pytest.mark.parametrize("pool", [None, sparse.sparse_max_pool, sparse.sparse_avg_pool])
def test_first_and_second_derivatives_match_finite_differences(backend, pool):
    draw = Draw(torch.float64)
    window = sparse.make_window(2, 3, 2, 1)
    geometry = sparse.strided_geometry(sample_indices(draw, 9, (5, 4)), (5, 4), 2, window)
    inputs = [draw.normal(9, 2), *([] if pool else [draw.normal(3, 3, 3, 2), draw.normal(3)])]

    def function(*tensors):
        return (pool or sparse.sparse_conv)(*tensors, geometry)

    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_torch_func_grad_matches_autograd(backend):
    draw = Draw(torch.float64)
    indices = sample_indices(draw, 30, (5, 4))
    features, weight = draw.normal(30, 2), draw.normal(3, 3, 3, 2)

    def loss(weight):
        geometry = sparse.submanifold_geometry(indices, (5, 4), 2, sparse.make_window(2, 3))
        return sparse.sparse_conv(features, weight, None, geometry).square().sum()

    (expected,) = torch.autograd.grad(loss(weight), weight)
    torch.testing.assert_close(torch.func.grad(loss)(weight.detach()), expected)


def test_max_pooling_passes_a_nan_on(backend):
    indices = torch.tensor([[0, 0], [0, 1], [0, 2], [0, 3]])
    geometry = sparse.strided_geometry(indices, (4,), 1, sparse.make_window(1, 2, 2))
    features = torch.tensor([[torch.nan], [5.0], [5.0], [torch.nan]])
    assert sparse.sparse_max_pool(features, geometry).isnan().all()


@on_cpu
def test_a_grid_past_64_bit_keys_goes_to_the_reference(backend):
    top = 2**31 - 1
    indices = torch.tensor(
        [[0, top - 1, 5, 5, top - 1], [0, top - 1, 5, 5, top - 2], [0, 3, 5, 5, top - 2]]
    )
    features = torch.tensor([[1.0], [10.0], [100.0]])
    geometry = sparse.submanifold_geometry(indices, (top,) * 4, 1, sparse.make_window(4, 3))
    with compat.use_backend(None), compat.trace() as trace:
        output = sparse.sparse_conv(features, torch.ones(1, 3, 3, 3, 3, 1), None, geometry)
    assert output.flatten().tolist() == [11, 11, 100]
    assert "sites that fit a key of 62 bits" in trace.calls[0].declined["cpu"]


@on_cpu
def test_one_geometry_serves_layers_on_different_backends(backend):
    draw = Draw(torch.float64)
    indices, window = sample_indices(draw, 60, (9, 8)), sparse.make_window(2, 3, 2, 1)
    features, down, up = draw.normal(60, 3), draw.normal(5, 3, 3, 3), draw.normal(2, 3, 3, 5)

    def network(first, second):
        with compat.use_backend(first):
            geometry = sparse.strided_geometry(indices, (9, 8), 2, window)
            hidden = sparse.sparse_conv(features, down, None, geometry)
        with compat.use_backend(second):
            return sparse.sparse_conv(hidden, up, None, geometry, inverse=True)

    expected = network("reference", "reference")
    torch.testing.assert_close(network("cpu", "reference"), expected)
    torch.testing.assert_close(network("reference", "cpu"), expected)


@on_cpu
@pytest.mark.parametrize("part", range(5))
@pytest.mark.parametrize(
    "spoil", [lambda t: t + 10**6, lambda t: t - 10**6, lambda t: t[:-1], lambda t: t.float()]
)
def test_a_spoilt_table_is_refused(backend, part, spoil):
    indices = sample_indices(Draw(torch.int32), 40, (9,))
    pairs = tables_of(sparse.submanifold_geometry(indices, (9,), 2, sparse.make_window(1, 3))).pairs
    pairs[part] = spoil(pairs[part])
    with pytest.raises(ValueError, match="sparse_conv: "):
        torch.ops.npu_compat.sparse_conv(torch.ones(40, 2), torch.ones(2, 3, 2), None, pairs)


@on_cpu
def test_the_table_builder_checks_sites_itself(backend):
    indices = torch.tensor([[0, 9]], dtype=torch.int32)
    with pytest.raises(ValueError, match="outside the grid"):
        torch.ops.npu_compat.submanifold_pairs(indices, [1, 9], [3], [1])


LOWER_INSTRUCTION_SETS = {"AVX512": ["avx2", "default"], "AVX2": ["default"]}


@on_cpu
@pytest.mark.parametrize(
    "capability", LOWER_INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), [])
)
def test_each_lower_instruction_set_passes_the_parity_suite(backend, capability):
    script = """
from compat._ops import all_ops
from compat.dispatch._checking.parity import Case, mismatches
from compat.backends.cpu import backend
from compat.backends.cpu._native import native

for op in map(all_ops().get, backend.kernels):
    for case in [Case(op, sample, "cpu", dtype) for sample in op.samples for dtype in op.dtypes]:
        for fault in mismatches(case):
            print(case, fault)
print(native().__name__.rpartition("_")[2])
"""
    environment = {**os.environ, "ATEN_CPU_CAPABILITY": capability}
    printed = subprocess.check_output(
        [sys.executable, "-I", "-c", script], env=environment, text=True
    )
    assert printed.strip() == {"default": "baseline"}.get(capability, capability)


@on_cpu
def test_forward_mode_is_refused_and_never_dropped(backend):
    indices = torch.zeros(1, 2, dtype=torch.int32)
    geometry = sparse.submanifold_geometry(indices, (3,), 1, sparse.make_window(1, 3))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.ones(1, 2), torch.ones(1, 2))
        with pytest.raises(NotImplementedError, match="forward mode"):
            sparse.sparse_conv(dual, torch.ones(2, 3, 2), None, geometry)
