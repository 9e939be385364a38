"""`SparseSequential`'s fused batch norm and ReLU, against torch's own modules in float64."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import compat
import compat.spconv.pytorch as spconv
from compat.mmcv import ops

pytestmark = [pytest.mark.only_backend("cpu"), pytest.mark.usefixtures("backend")]
LIBRARIES = pytest.mark.parametrize("library", [spconv, ops], ids=["spconv", "mmcv"])


def trained_norm(channels, **options):
    norm = nn.BatchNorm1d(channels, eps=1e-3, **options)
    for name, tensor in norm.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if name == "running_var" else -2, 2)
    return norm


def on_a_line(library, features):
    indices = torch.zeros(len(features), 4, dtype=torch.int32)
    indices[:, 3] = torch.arange(len(features))
    return library.SparseConvTensor(features, indices, [1, 1, len(features)], 1)


def is_fused(output):
    return output.grad_fn.name() == "_BatchNormBackward"


def results(layers, x, grad):
    x = x.clone().requires_grad_()
    output = layers(x)
    gradients = torch.autograd.grad(output, [x, *layers.parameters()], grad)
    return output, *gradients, *layers.buffers()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("relu", [[], [nn.ReLU(inplace=True)]], ids=["alone", "relu"])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}], ids=str
)
def test_two_steps_give_torchs_results_gradients_and_statistics(options, relu, training):
    ours = spconv.SparseSequential(trained_norm(37, **options), *relu).train(training)
    theirs = nn.Sequential(*copy.deepcopy(ours)).double()
    for rows in (1001, 3):
        x, grad = torch.randn(37, rows).t() * 3 - 1, torch.randn(37, rows).t()
        found, expected = results(ours, x, grad), results(theirs, x.double(), grad.double())
        assert is_fused(found[0])
        torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=2e-5)


def test_a_large_mean_costs_the_variance_no_digits():
    x, norm = torch.randn(5000, 3) + 1e5, nn.BatchNorm1d(3, momentum=1)
    spconv.SparseSequential(norm)(x)
    torch.testing.assert_close(norm.running_var, x.double().var(0).float())


def test_the_bits_are_the_same_on_any_thread_count():
    layers = spconv.SparseSequential(trained_norm(40), nn.ReLU())
    x, grad = torch.randn(2, 9001, 40)
    alone = results(copy.deepcopy(layers), x, grad)
    torch.set_num_threads(3)
    torch.testing.assert_close(results(layers, x, grad), alone, rtol=0, atol=0)


@pytest.mark.parametrize("training", [True, False])
def test_second_and_batched_derivatives_match_finite_differences(training):
    layers = spconv.SparseSequential(trained_norm(3), nn.ReLU()).double().train(training)
    inputs = torch.randn(5, 3, dtype=torch.float64, requires_grad=True), *layers.parameters()
    assert is_fused(layers(inputs[0]))
    assert torch.autograd.gradcheck(lambda x, *_: layers(x), inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(lambda x, *_: layers(x), inputs)


def test_backward_uses_the_statistics_that_forward_did():
    norm, x = trained_norm(3), torch.randn(5, 3, requires_grad=True)
    layers, slope = spconv.SparseSequential(norm), norm.weight / (norm.running_var + 1e-3).sqrt()
    frozen = layers.eval()(x)
    by_torch = norm.train()(x)
    layers(x)
    torch.testing.assert_close(torch.autograd.grad(frozen.sum(), x)[0], slope.expand(5, 3))
    by_torch.sum().backward()  # This would raise if the statistics' versions had moved.


@LIBRARIES
def test_inference_overwrites_only_what_nobody_else_holds(library):
    conv, norm, x = library.SubMConv3d(3, 3, 3), trained_norm(3).eval(), torch.randn(9, 3)
    kept, given = [], x.clone()
    with torch.no_grad():
        convolved = conv(on_a_line(library, x)).features
        library.SparseSequential(norm, nn.ReLU())(on_a_line(library, x))
        layers = library.SparseSequential(conv, norm, nn.ReLU())
        torch.testing.assert_close(layers(on_a_line(library, x)).features, norm(convolved).relu())
        conv.register_forward_hook(lambda module, args, output: kept.append(output.features))
        layers(on_a_line(library, x))
    assert torch.equal(x, given)
    assert torch.equal(kept[0], convolved)


@LIBRARIES
def test_hooks_and_subclasses_are_called(library):
    class Doubled(nn.ReLU):
        def forward(self, x):
            return 2 * x

    norm, relu, x, seen = trained_norm(3).eval(), nn.ReLU(), torch.randn(9, 3), []
    expected = norm(x)
    doubled = library.SparseSequential(norm, Doubled())(on_a_line(library, x))
    torch.testing.assert_close(doubled.features, 2 * expected)
    for module in (relu, norm):
        with module.register_forward_hook(lambda _, args, output: seen.append(args[0])):
            library.SparseSequential(norm, relu)(on_a_line(library, x))
    torch.testing.assert_close(seen, [expected, x])


@pytest.mark.parametrize(
    "around", [lambda: compat.use_backend("reference"), lambda: FlopCounterMode(display=False)]
)
def test_another_backend_and_a_mode_get_torchs_own_modules(around):
    with around():
        assert not is_fused(spconv.SparseSequential(nn.BatchNorm1d(3))(torch.randn(4, 3)))


def test_a_reentrant_checkpoint_gives_the_same_bits():
    layers = spconv.SparseSequential(trained_norm(3), nn.ReLU())
    x, grad = torch.randn(60, 3, requires_grad=True), torch.randn(60, 3)
    checkpoint(layers, x, use_reentrant=True).backward(grad)
    assert torch.equal(x.grad, torch.autograd.grad(layers(x), x, grad)[0])


@pytest.mark.parametrize("around", [nullcontext, lambda: FlopCounterMode(display=False)])
def test_a_checkpoint_works_though_a_mode_sees_only_its_first_run(around):
    layers = spconv.SparseSequential(trained_norm(3), nn.ReLU())
    x = torch.randn(6, 3, requires_grad=True)
    with around():
        output = checkpoint(layers, x, use_reentrant=False)
    found, expected = (torch.autograd.grad(y.square().sum(), x) for y in (output, layers(x)))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "x", [torch.ones(1, 3), torch.ones(4, 2), torch.ones(4, 3).double(), torch.ones(3)]
)
def test_what_torch_refuses_gets_torchs_error(x):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        nn.BatchNorm1d(3)(x)
    with pytest.raises(theirs.type) as ours:
        spconv.SparseSequential(nn.BatchNorm1d(3), nn.ReLU())(x)
    assert str(ours.value) == str(theirs.value)
