"""The stand-in mx_driving does what the vendor's Python layer does, traps included.

The two share their kernels, so these are also held to torch's dense ops.
"""

import inspect
from functools import partial
from types import SimpleNamespace

import mx_driving
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_npu import simulator

SHAPE, BATCH, CUBE, ONES = [5, 6, 7], 2, [3, 3, 3], [1, 1, 1]
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(params=["real", "stand-in"])
def vendor(request, stand_in):
    return mx_driving if request.param == "real" else stand_in


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setattr(torch.npu.conv, "allow_hf32", False)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to("npu", dtype).requires_grad_()


def sites():
    found = (torch.rand(BATCH, *SHAPE) < 0.3).nonzero()
    return found[torch.randperm(len(found))].int().npu()


def call_subm(vendor, features, indices, weight, table=None, shape=SHAPE, unread=(ONES, 1, None)):
    sizes = shape, weight.shape[4], BATCH, list(weight.shape[:3]), ONES, ONES
    return vendor.ops.sparse_functional.indice_subm_conv(
        features, indices, weight, table, *sizes, *unread
    )


def call_strided(vendor, features, indices, weight, unread=(ONES, 1, None)):
    kernel = list(weight.shape[:3])
    shape = [(size + 2 - side) // 2 + 1 for size, side in zip(SHAPE, kernel, strict=True)]
    sizes = shape, weight.shape[4], BATCH, kernel, [2, 2, 2], ONES
    return vendor.ops.sparse_functional.indice_conv(features, indices, weight, *sizes, *unread)


def subm(vendor, kernel=CUBE, dtype=torch.float32, indices=None, channels=7, **options):
    """Like the three cases below, gives the call's results and the inputs that have gradients."""
    indices = sites() if indices is None else indices
    inputs = leaf(len(indices), 5, dtype=dtype), leaf(*kernel, 5, channels, dtype=dtype)
    return call_subm(vendor, inputs[0], indices, inputs[1], **options), inputs


def strided(vendor, kernel=CUBE, dtype=torch.float32, channels=(16, 32), **options):
    indices = sites()
    inputs = leaf(len(indices), channels[0], dtype=dtype), leaf(*kernel, *channels, dtype=dtype)
    return call_strided(vendor, inputs[0], indices, inputs[1], **options), inputs


def inverse(vendor, kernel=CUBE, dtype=torch.float32, channels=(8, 24)):
    indices = sites()
    zeros = torch.zeros(len(indices), 8).npu(), indices, torch.zeros(*kernel, 8, 8).npu()
    _, coarse, starts, order, cells = call_strided(vendor, *zeros)
    tables = SimpleNamespace(
        origin_indices=indices,
        unique_indices_offset=starts,
        sorted_idx_to_former_indices=order,
        outidx_pair=cells,
    )
    inputs = leaf(len(coarse), channels[0], dtype=dtype), leaf(*kernel, *channels, dtype=dtype)
    out = vendor.ops.sparse_functional.indice_inverse_conv(*inputs, *channels, kernel, tables)
    return (out, indices, coarse), inputs


def attention(vendor, dtype=torch.float32, heads=2, width=8, points=3, queries=4):
    shapes, starts = torch.tensor([[3, 4], [2, 2]]).npu(), torch.tensor([0, 12]).npu()
    value, weights = leaf(2, 16, heads, width, dtype=dtype), leaf(2, queries, heads, 2, points)
    locations = (torch.rand(*weights.shape, 2) * 1.4 - 0.2).npu().requires_grad_()
    out = vendor.multi_scale_deformable_attn(value, shapes, starts, locations, weights)
    return (out,), (value, locations, weights)


def gradients(out, inputs):
    grad = torch.linspace(-1, 2, out.numel()).reshape(out.shape).to(out)
    return [each.cpu() for each in torch.autograd.grad(out, inputs, grad, retain_graph=True)]


def outcome(case, vendor, **options):
    torch.manual_seed(0)
    results, inputs = case(vendor, **options)
    return [each.cpu() for each in results], gradients(results[0], inputs)


def dense(features, indices, shape):
    grid = torch.zeros(BATCH, *shape, features.shape[1])
    return grid.index_put(tuple(indices.cpu().long().T), features.cpu()).movedim(-1, 1)


def at(grid, indices):
    return grid.movedim(1, -1)[tuple(indices.cpu().long().T)]


def assert_same_function(out, expected, inputs):
    assert_close(out.cpu(), expected, **CLOSE)
    assert_close(gradients(out, inputs), gradients(expected, inputs), **CLOSE)


def test_the_real_layer_is_loaded(stand_in):
    real, ours = mx_driving.ops.sparse_functional, stand_in.ops.sparse_functional
    assert real.__file__ != ours.__file__


@pytest.mark.parametrize(
    "name",
    ["indice_subm_conv", "indice_conv", "indice_inverse_conv", "multi_scale_deformable_attn"],
)
def test_arguments_have_the_same_names_and_order(stand_in, name):
    def arguments(vendor):
        call = getattr(vendor.ops.sparse_functional, name, None) or getattr(vendor, name)
        every = inspect.signature(call.__self__.forward).parameters.values()
        return [each.name for each in every if each.kind != each.VAR_KEYWORD]

    assert arguments(stand_in) == arguments(mx_driving)


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend910_9391"])
@pytest.mark.parametrize(
    ("case", "options"),
    [
        (subm, {}),
        (subm, {"kernel": ONES}),
        (subm, {"kernel": [1, 3, 3]}),
        (subm, {"kernel": [5, 5, 5]}),
        (subm, {"shape": [5, 6, 20_000]}),
        (subm, {"shape": [2000, 20_000, 11]}),
        (subm, {"dtype": torch.float16}),
        (subm, {"shape": [1000, 1000, 500]}),
        (strided, {}),
        (strided, {"kernel": [3, 1, 2]}),
        (strided, {"dtype": torch.float16}),
        (inverse, {}),
        (inverse, {"kernel": [2, 3, 1]}),
        (attention, {}),
        (attention, {"dtype": torch.float16}),
    ],
)
def test_results_tables_gradients_and_counts_agree(stand_in, chip, case, options):
    with simulator.chip(chip):
        with simulator.watch() as ours:
            got = outcome(case, stand_in, **options)
        with simulator.watch() as real:
            expected = outcome(case, mx_driving, **options)
    assert_close(got, expected)
    assert vars(ours) == vars(real)


@pytest.mark.parametrize("case", [partial(subm, channels=8), strided, inverse, attention])
def test_they_agree_on_a_950(stand_in, case):
    with simulator.chip("Ascend950PR"):
        assert_close(outcome(case, stand_in), outcome(case, mx_driving))


def test_submanifold_is_a_dense_convolution(vendor):
    (out, indices, _), (features, weight) = subm(vendor)
    grid = F.conv3d(dense(features, indices, SHAPE), weight.cpu().permute(4, 3, 0, 1, 2), padding=1)
    assert_same_function(out, at(grid, indices), (features, weight))


@pytest.mark.parametrize("kernel", [CUBE, [3, 1, 2]])
def test_strided_is_a_dense_convolution_at_sorted_sites(vendor, kernel):
    indices = sites()
    features, weight = leaf(len(indices), 16), leaf(*kernel, 16, 32)
    out, coarse, *_ = call_strided(vendor, features, indices, weight)
    filters = weight.cpu().permute(4, 3, 0, 1, 2)
    grid = F.conv3d(dense(features, indices, SHAPE), filters, stride=2, padding=1)
    assert torch.equal(coarse.cpu().long(), grid.any(1).nonzero())
    assert_same_function(out, at(grid, coarse), (features, weight))


def test_inverse_is_a_dense_transposed_convolution(vendor):
    (out, fine, coarse), (features, weight) = inverse(vendor)
    filters = weight.cpu().permute(3, 4, 0, 1, 2)
    grid = dense(features, coarse, [3, 3, 4])
    grid = F.conv_transpose3d(grid, filters, stride=2, padding=1, output_padding=1)
    assert_same_function(out, at(grid, fine), (features, weight))


def test_attention_is_bilinear_sampling(vendor):
    (out,), inputs = attention(vendor)
    value, locations, weights = (each.cpu() for each in inputs)
    expected = 0
    for level, (rows, shape) in enumerate([(value[:, :12], (3, 4)), (value[:, 12:], (2, 2))]):
        image = rows.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, shape)
        grid = locations[:, :, :, level].transpose(1, 2).flatten(0, 1) * 2 - 1
        samples = F.grid_sample(image, grid, align_corners=False).unflatten(0, (2, 2))
        expected = expected + torch.einsum("bhdqp,bqhp->bqhd", samples, weights[:, :, :, level])
    assert_same_function(out, expected.flatten(2), inputs)


@pytest.mark.parametrize("case", [subm, strided])
def test_dilation_groups_and_bias_are_never_read(vendor, case):
    unread = [2, 2, 2], 4, torch.ones(32).npu()
    assert_close(outcome(case, vendor, unread=unread), outcome(case, vendor))


def test_a_submanifold_kernel_that_is_no_cube_is_wrong(vendor):
    (out, indices, _), (features, weight) = subm(vendor, kernel=[1, 3, 3])
    right = call_subm(vendor, features, indices, F.pad(weight, (0,) * 8 + (1, 1)))[0]
    assert (out - right).abs().max() > 1
    with pytest.raises(IndexError):
        subm(vendor, kernel=[3, 1, 3])


@pytest.mark.parametrize("shape", [[5, 6, 16_385], [2000, 16_385, 11]])
def test_a_long_line_of_the_map_gives_wrong_neighbours(vendor, shape):
    def result(shape):
        return outcome(subm, vendor, shape=shape)[0][0]

    assert_close(result([min(size, 16_384) for size in shape]), result(SHAPE))
    assert (result(shape) - result(SHAPE)).abs().max() > 1


def test_strided_keeps_the_last_row_of_a_shared_site_and_backward_stops_there(vendor):
    indices = torch.tensor([[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]).int().npu()
    features, weight = leaf(3, 16), leaf(*CUBE, 16, 16)
    out = call_strided(vendor, features, indices, weight)[0]
    assert_close(out, call_strided(vendor, features[1:], indices[1:], weight)[0])
    (grad,) = torch.autograd.grad(out[0].sum(), features)
    assert grad.any(1).tolist() == [True, False, False]


def test_a_table_holds_the_last_row_of_a_shared_site(vendor):
    indices = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2], [0, 1, 1, 1]]).int().npu()
    (_, _, table), _ = subm(vendor, indices=indices)
    assert set(table.tolist()) == {-1, 1, 2}


def test_a_table_passed_back_is_not_built_again(vendor):
    with simulator.watch() as seen:
        (out, indices, table), (features, weight) = subm(vendor)
        again = call_subm(vendor, features, indices, weight, table)[0]
    assert seen.vendor == {"indice_subm_conv": 2, "subm_table": 1}
    assert torch.equal(again, out)


def test_submanifold_reads_the_hf32_flag_in_forward_and_again_in_backward(vendor):
    (out, indices, _), inputs = subm(vendor)
    exact = gradients(out, inputs)[0]
    torch.npu.conv.allow_hf32 = True
    rough = call_subm(vendor, inputs[0], indices, inputs[1])[0]
    assert 1e-5 < (rough - out).abs().max() / out.abs().max() < 1e-3
    assert 1e-5 < (gradients(out, inputs)[0] - exact).abs().max() / exact.abs().max() < 1e-3


def test_unaligned_channels_pass_forward_and_raise_in_backward(vendor):
    (out, *_), inputs = strided(vendor, channels=(5, 8))
    with pytest.raises(RuntimeError, match="16"):
        gradients(out, inputs)


def test_a_second_backward_through_the_inverse_is_wrong_or_fails(vendor):
    (out, *_), inputs = inverse(vendor, channels=(8, 8))
    weight = inputs[1].detach().clone()
    first, second = gradients(out, inputs), gradients(out, inputs)
    assert (first[0] - second[0]).abs().max() > 1
    assert torch.equal(inputs[1], weight)

    (out, *_), inputs = inverse(vendor, channels=(8, 16))
    gradients(out, inputs)
    with pytest.raises(RuntimeError):
        gradients(out, inputs)


def test_fresh_aliases_cure_the_second_backward(vendor):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach):
        (out, *_), inputs = inverse(vendor, channels=(8, 8))
    assert_close(gradients(out, inputs), gradients(out, inputs))


def test_autocast_lowers_the_inverse_and_breaks_its_backward(vendor):
    with torch.autocast("npu", torch.float16):
        (out, *_), inputs = inverse(vendor)
    assert out.dtype == torch.float16
    with pytest.raises(RuntimeError):
        gradients(out, inputs)


def test_autocast_raises_attention_to_float32(vendor):
    with torch.autocast("npu", torch.float16):
        (out,), inputs = attention(vendor, dtype=torch.float16)
    assert out.dtype == torch.float32
    assert gradients(out, inputs)[0].dtype == torch.float16


@pytest.mark.parametrize("case", [subm, strided, inverse, attention])
def test_there_is_no_second_derivative(vendor, case):
    (out, *_), inputs = case(vendor)
    (grad,) = torch.autograd.grad(out.square().sum(), inputs[0], create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (subm, {"dtype": torch.bfloat16}),
        (subm, {"kernel": [9, 9, 9]}),
        (subm, {"indices": torch.zeros(1, 4, dtype=torch.int32)}),
        (strided, {"dtype": torch.bfloat16}),
        (strided, {"channels": (16, 12)}),
        (strided, {"channels": (16, 1040)}),
        (inverse, {"dtype": torch.float16}),
        (inverse, {"channels": (12, 8)}),
        (inverse, {"channels": (1032, 8)}),
        (attention, {"dtype": torch.bfloat16}),
        (attention, {"heads": 9}),
        (attention, {"width": 12}),
        (attention, {"width": 264}),
        (attention, {"points": 33}),
        (attention, {"queries": 0}),
    ],
)
def test_input_past_a_limit_raises(vendor, case, options):
    with pytest.raises(Exception, match=r"vendor's limits|empty Tensor"):
        case(vendor, **options)


def test_a_950_needs_submanifold_outputs_in_eights(vendor):
    with simulator.chip("Ascend950PR"), pytest.raises(RuntimeError, match="950"):
        subm(vendor)


@pytest.mark.parametrize(
    ("case", "name"),
    [
        (subm, "indice_subm_conv"),
        (strided, "indice_conv"),
        (inverse, "indice_inverse_conv"),
        (attention, "multi_scale_deformable_attn"),
    ],
)
def test_a_fault_changes_one_direction_alone(vendor, case, name):
    (out, *_), grads = outcome(case, vendor)
    with simulator.fault(name, "forward"):
        (wrong, *_), same = outcome(case, vendor)
    assert_close((wrong, same), (out * simulator.FAULT_FACTOR, grads))
    with simulator.fault(name, "backward"):
        (same, *_), wrong = outcome(case, vendor)
    assert_close((same, wrong), (out, [each * simulator.FAULT_FACTOR for each in grads]))


def test_the_real_modules_run_a_u_net():
    net = mx_driving.SparseSequential(
        mx_driving.SubMConv3d(4, 16, 3, indice_key="fine"),
        mx_driving.SparseConv3d(16, 16, 3, stride=2, padding=1, indice_key="down"),
        mx_driving.SparseInverseConv3d(16, 8, 3, indice_key="down"),
        mx_driving.SubMConv3d(8, 4, 3, indice_key="fine"),
    ).npu()
    indices = sites()
    with simulator.watch() as seen:
        out = net(mx_driving.SparseConvTensor(leaf(len(indices), 4), indices, SHAPE, BATCH))
    out.features.sum().backward()
    assert seen.vendor["subm_table"] == 1
    assert all(each.grad.any() for each in net.parameters())
