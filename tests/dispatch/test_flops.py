"""`FlopCounterMode` counts our products alike on every backend, on `compat.device()`."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import compat
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat._ops import all_ops
from compat._ops.transformer.weight_gradient import add_weight_gradient
from compat.dispatch import Draw
from compat.flash_attn import flash_attn_func, flash_attn_varlen_func
from compat.mmcv import ops

DEVICE = compat.device()
pytestmark = pytest.mark.filterwarnings("ignore::compat.FallbackWarning", "error:FlopCounterMode")


@pytest.fixture(params=[None, "portable", "reference"], autouse=True)
def _each_backend(request):
    with compat.use_backend(request.param):
        yield


def counts(run, *args):
    """Return the FLOPs of a call, and those of its backward."""
    with FlopCounterMode(display=False) as counter:
        output = run(*args)
        forward = counter.get_total_flops()
        if output is not None and output.requires_grad:
            output.backward(torch.ones_like(output))
    return forward, counter.get_total_flops() - forward


def normal(*shape, grad=True):
    return torch.randn(shape).to(DEVICE).requires_grad_(grad)


def ints(values):
    return torch.tensor(values, dtype=torch.int32).to(DEVICE)


def on_a_line(layers, features):
    """Run layers on the sites 0, 1, 2 and 5 of a line of 7 cells."""
    indices = ints([[0, 0, 0, x] for x in (5, 0, 2, 1)])
    return layers(spconv.SparseConvTensor(features, indices, [1, 1, 7], 1)).features


@pytest.mark.parametrize(
    ("layer", "pairs"),
    [
        (lambda: spconv.SubMConv3d(3, 4, 3), 4 + 2 * 2),
        (lambda: spconv.SubMConv3d(3, 4, 1), 4),
        (lambda: spconv.SparseConv3d(3, 4, 3, 2, 1), 1 + 2 + 1 + 2),  # An odd site has 2 windows.
        (lambda: spconv.SparseConvTranspose3d(3, 4, 2, 2), 4 * 8),
    ],
)
def test_a_sparse_convolution_counts_its_pairs(layer, pairs):
    flops, layer = 2 * pairs * 3 * 4, layer().to(DEVICE)
    assert counts(on_a_line, layer, normal(4, 3)) == (flops, 2 * flops)
    assert counts(on_a_line, layer, normal(4, 3, grad=False)) == (flops, flops)


def down_and_up():
    return spconv.SparseSequential(
        spconv.SparseConv3d(3, 4, 3, 2, 1, indice_key="down"),
        nn.ReLU(inplace=True),
        nn.Linear(4, 5),
        spconv.SparseInverseConv3d(5, 2, 3, indice_key="down"),
    ).to(DEVICE)


DOWN, LINEAR, UP = 2 * 6 * 3 * 4, 2 * 4 * 4 * 5, 2 * 6 * 5 * 2


def test_each_module_has_its_own_count_and_its_usual_gradients():
    layers, features = down_and_up(), normal(4, 3)
    with FlopCounterMode(display=False) as counter:
        (actual,) = torch.autograd.grad(on_a_line(layers, features).sum(), features)
    by_module = counter.get_flop_counts()
    assert by_module["SparseSequential.0"]["compat.sparse_conv"] == DOWN
    assert by_module["SparseSequential.3"]["compat.sparse_conv"] == UP
    assert sum(by_module["SparseSequential.2"].values()) >= LINEAR
    (expected,) = torch.autograd.grad(on_a_line(layers, features).sum(), features)
    torch.testing.assert_close(actual.cpu(), expected.cpu())


def test_a_checkpoint_counts_what_it_repeats():
    run, forward = partial(checkpoint, on_a_line, use_reentrant=False), DOWN + LINEAR + UP
    assert counts(run, down_and_up(), normal(4, 3)) == (forward, 3 * forward)


def test_a_deformable_convolution_counts_as_a_dense_one():
    x, weight = normal(2, 6, 7, 5), normal(4, 6, 3, 3)
    dense = counts(functional.conv2d, x.detach().cpu().requires_grad_(), weight.cpu(), None, 2, 1)
    offset, mask = normal(2, 18, 4, 3), normal(2, 9, 4, 3)
    assert dense == (2 * 24 * 216, 4 * 24 * 216)
    assert counts(ops.deform_conv2d, x, offset, weight, 2, 1) == dense
    assert counts(ops.modulated_deform_conv2d, x, offset, mask, weight, None, 2, 1) == dense


def test_a_masked_convolution_counts_the_pixels_of_its_mask():
    mask = torch.zeros(1, 5, 6)
    mask[0, 1, 1:4] = 1
    layer, flops = ops.MaskedConv2d(2, 4, 3, padding=1).to(DEVICE), 2 * 3 * (4 * 2 * 9)
    assert counts(layer, normal(1, 2, 5, 6), mask.to(DEVICE)) == (flops, 2 * flops)


def test_deformable_attention_counts_its_weighted_sums():
    value, weights = normal(2, 26, 2, 8), normal(2, 5, 2, 2, 3)
    levels = ints([[4, 5], [2, 3]]).long(), ints([0, 20]).long()
    run = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    dense = counts(torch.bmm, normal(2 * 5 * 2, 1, 6).cpu(), normal(2 * 5 * 2, 6, 8).cpu())
    assert counts(run, value, *levels, normal(2, 5, 2, 2, 3, 2), weights, 64) == dense


@pytest.mark.parametrize("causal", [False, True])
def test_attention_counts_every_score_and_backward_works_them_out_again(causal):
    q, k, v = normal(2, 5, 4, 16), normal(2, 7, 2, 16), normal(2, 7, 2, 16)
    one_product = 2 * (2 * 4 * 5 * 7) * 16
    run = partial(flash_attn_func, causal=causal)
    assert counts(run, q, k, v) == (2 * one_product, 5 * one_product)


def test_packed_attention_counts_each_sequence_alone():
    q, k, v = normal(5, 4, 16), normal(7, 4, 16), normal(7, 4, 16)
    one_product = 2 * 4 * (2 * 6 + 3 * 1) * 16
    found = counts(flash_attn_varlen_func, q, k, v, ints([0, 2, 5]), ints([0, 6, 7]), 3, 6)
    assert found == (2 * one_product, 5 * one_product)


@pytest.mark.parametrize("fp8", [False, True])
def test_linear_layers_count_as_torchs_do(fp8):
    dense, x = (2 * 48 * 32 * 16, 4 * 48 * 32 * 16), normal(48, 32)
    with te.autocast(enabled=fp8):
        assert counts(te.Linear(32, 16, device=DEVICE), x) == dense
        # Its bias's gradient would be one more product, with ones.
        experts = te.GroupedLinear(3, 32, 16, bias=False, device=DEVICE)
        assert counts(experts, x, [16, 0, 32]) == dense


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_weights_gradient_that_is_added_in_place(dtype):
    total, grad, x = normal(3, 5), normal(64, 3).to(dtype), normal(64, 5).to(dtype)
    assert counts(add_weight_gradient, total, grad, x) == (2 * 64 * 3 * 5, 0)


def test_products_of_maps():
    first, second, masks = normal(1, 3, 4, 5), normal(1, 3, 4, 5), normal(1, 9, 8, 10)
    costs, upsampled = 2 * (9 * 4 * 5) * 3, 2 * (3 * 8 * 10) * 9
    assert counts(ops.Correlation(max_displacement=1), first, second) == (costs, 2 * costs)
    assert counts(ops.carafe, first, masks, 3, 1, 2) == (upsampled, 2 * upsampled)


def test_weighted_sums_of_points_and_pixels():
    def of_a_sample(name, sample):
        op = all_ops()[name]
        args = op.samples[sample](Draw(torch.float32, DEVICE))
        return args, counts(op.function, *args)

    (value, *_, weights), found = of_a_sample("geometric_kernel_attention", "odd")
    flops = 2 * weights.numel() * value.shape[-1]
    assert found == (flops, 2 * flops)
    (features, *_, weights), found = of_a_sample("deformable_aggregation", "odd")
    flops = 2 * weights.numel() * (features.shape[-1] // weights.shape[-1])
    assert found == (flops, 2 * flops)
    (scores, points, *_), found = of_a_sample("assign_score_withk", "some")
    flops = 2 * scores.numel() * points.shape[-1]
    assert found == (flops, 2 * flops)


class Calls(nn.Module):
    def __init__(self, function, layers=None):
        super().__init__()
        self.function, self.layers = function, layers

    def forward(self, *args):
        return self.function(*args)


def test_an_exported_program_counts_its_sparse_layers_and_those_that_backward_repeats():
    layers, features, forward = down_and_up(), normal(4, 3), DOWN + LINEAR + UP
    model = Calls(partial(on_a_line, layers), layers)
    program = torch.export.export(model, (features,), strict=False).module()
    assert counts(program, features) == (forward, 2 * forward + DOWN + UP)
    with torch.inference_mode(), FlopCounterMode(display=False) as outer:
        assert counts(program, features.detach()) == (forward, 0)
    assert outer.get_total_flops() == forward


def test_an_exported_program_warns_of_products_that_are_left_out():
    inputs = tuple(torch.randn(3, 1, 5, 2, 8))
    with compat.use_backend("portable"):
        program = torch.export.export(Calls(flash_attn_func), inputs, strict=False).module()
    with pytest.warns(RuntimeWarning, match="leaves out the products of compat's op attention"):
        counts(program, *inputs)
