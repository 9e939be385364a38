"""mmcv's autograd functions are real ones: they take subclasses, and patches reach their users."""

import copy
import pickle
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from compat.mmcv import ops
from compat.mmcv.ops.deform_conv import DeformConv2dFunction
from compat.mmcv.ops.fused_bias_leakyrelu import FusedBiasLeakyReLUFunction
from compat.mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from compat.mmcv.ops.nms import NMSop, SoftNMSop
from compat.mmcv.ops.roi_align import RoIAlignFunction
from compat.mmcv.ops.sync_bn import SyncBatchNormFunction

from ...models.training.catalogue import EXAMPLES
from .autograd_functions import CALLS, CLASSES

ROIS = torch.tensor([[0.0, 0, 0, 2, 2]])


def pixels():
    return torch.arange(4.0).view(1, 1, 2, 2).requires_grad_()


def spy_on(monkeypatch, cls):
    """Hang a `forward` on the class, as mmdeploy does, and return the list of its arguments."""
    calls, forward = [], cls.forward
    monkeypatch.setattr(
        cls, "forward", lambda ctx, *args: calls.append(args) or forward(ctx, *args)
    )
    return calls


def results_and_gradients(function, arguments):
    arguments = copy.deepcopy(arguments)
    floats = [x.requires_grad_() for x in arguments if torch.is_tensor(x) and x.is_floating_point()]
    results = tree_leaves(function(*arguments))
    if losses := [y.sin().sum() for y in results if y.requires_grad]:
        sum(losses).backward()
    return results, [torch.zeros_like(x) if x.grad is None else x.grad for x in floats]


@pytest.mark.parametrize("name", CLASSES)
def test_a_subclass_that_calls_its_parent_gives_the_ops_results_and_gradients(name):
    parent = CLASSES[name]

    class Doubled(parent):
        @staticmethod
        def forward(ctx, *args):
            return parent.forward(ctx, *args)

        @staticmethod
        def backward(ctx, *grads):
            return tuple(x if x is None else 2 * x for x in parent.backward(ctx, *grads))

    assert issubclass(parent, torch.autograd.Function)
    for arguments in CALLS[name]:
        results, grads = results_and_gradients(parent.apply, arguments)
        assert_close(
            results_and_gradients(Doubled.apply, arguments), (results, [2 * x for x in grads])
        )


def test_a_subclass_may_compute_the_arguments_and_have_other_ones():
    class OfSquares(RoIAlignFunction):
        @staticmethod
        def forward(ctx, size, x, rois=ROIS):
            ctx.x = x
            return RoIAlignFunction.forward(ctx, x * x, rois, size).add_(1)

        @staticmethod
        def backward(ctx, grad):
            return None, 2 * ctx.x * RoIAlignFunction.backward(ctx, grad)[0], None

    x = pixels()
    pooled = OfSquares.apply(1, x=x)
    assert pooled.item() == 4.5
    assert torch.autograd.grad(pooled, x)[0].flatten().tolist() == [0, 0.5, 1, 1.5]


def test_a_backward_of_ones_own_finds_the_tensors_and_settings_in_ctx():
    class Straight(RoIAlignFunction):
        @staticmethod
        def backward(ctx, grad):
            x, rois = ctx.saved_tensors
            return torch.full_like(x, ctx.spatial_scale * rois[0, 3].item()), None, None, None

    x = pixels()
    assert torch.autograd.grad(Straight.apply(x, ROIS, 1, 1.5), x)[0].unique().tolist() == [3]


def test_a_forward_of_ones_own_cannot_use_the_inherited_backward():
    class Own(RoIAlignFunction):
        @staticmethod
        def forward(ctx, x):
            return x + 1

    with pytest.raises(RuntimeError, match="override backward too"):
        Own.apply(pixels()).sum().backward()


def test_the_inherited_backward_has_second_derivatives(monkeypatch):
    calls = spy_on(monkeypatch, FusedBiasLeakyReLUFunction)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3), 3)]
    assert torch.autograd.gradgradcheck(ops.fused_bias_leakyrelu, inputs)
    assert calls


def test_the_inherited_backward_runs_under_the_forwards_autocast(monkeypatch):
    convolve = torch.autocast("cpu", torch.bfloat16)(ops.deform_conv2d)
    expected = results_and_gradients(convolve, CALLS["DeformConv2dFunction"][0])
    spy_on(monkeypatch, DeformConv2dFunction)
    found = results_and_gradients(convolve, CALLS["DeformConv2dFunction"][0])
    assert found[0][0].dtype == torch.bfloat16
    assert_close(found, expected, rtol=0, atol=0)


def test_running_statistics_move_once_for_each_forward(monkeypatch):
    spy_on(monkeypatch, SyncBatchNormFunction)
    layer, x = ops.SyncBatchNorm(1, momentum=0.5), pixels()
    (layer(x) * layer(x)).sum().backward()
    assert layer.running_mean.item() == 1.125


def test_a_patch_reaches_each_function_whose_self_is_the_class(monkeypatch):
    linked = [each for each in vars(ops).values() if hasattr(each, "__self__")]
    assert {ops.roi_align, ops.roi_align_rotated, ops.modulated_deform_conv2d} < set(linked)
    for function in linked:
        calls = spy_on(monkeypatch, function.__self__)
        function(*CALLS[function.__self__.__name__][0])
        assert len(calls) == 1, function


USERS = {
    "BallQuery": "QueryAndGroup",
    "CARAFEFunction": "CARAFE CARAFEPack",
    "DeformConv2dFunction": "DeformConv2d DeformConv2dPack",
    "DeformRoIPoolFunction": "DeformRoIPool DeformRoIPoolPack ModulatedDeformRoIPoolPack",
    "FurthestPointSampling": "PointsSampler",
    "FurthestPointSamplingWithDist": "PointsSampler",
    "GroupingOperation": "QueryAndGroup",
    "ModulatedDeformConv2dFunction": "ModulatedDeformConv2d ModulatedDeformConv2dPack",
    "SparseConvFunction": "SparseConv2d SparseConv3d SparseConvTranspose3d",
    "SparseInverseConvFunction": "SparseInverseConv3d",
    "SparseMaxPoolFunction": "SparseMaxPool3d",
    "SubMConvFunction": "SubMConv3d",
    "_DynamicScatter": "DynamicScatter",
    "_Voxelization": "Voxelization",
}
USERS |= {
    name: layer
    for name in CLASSES
    if f"mmcv.{(layer := name.removesuffix('Function'))}" in EXAMPLES and name not in USERS
}


@pytest.mark.parametrize("name", USERS)
def test_a_patch_reaches_the_layers_and_leaves_their_numbers(name, monkeypatch):
    for layer in USERS[name].split():
        example = EXAMPLES[f"mmcv.{layer}"]
        module, inputs = example.module(), example.draw()
        expected = example.step(copy.deepcopy(module), inputs)
        with monkeypatch.context() as patch:
            calls = spy_on(patch, CLASSES[name])
            assert_close(example.step(module, inputs), expected)
        assert calls, layer


@pytest.mark.parametrize("count", [0, 60])
@pytest.mark.parametrize(("cls", "kind"), [(NMSop, "nms"), (SoftNMSop, "soft_nms")])
def test_a_patch_reaches_suppression_in_one_call_for_all_labels(cls, kind, count, monkeypatch):
    low = torch.randint(-6, 6, (count, 2)).float()
    boxes, scores = torch.cat([low, low + 5], 1), torch.rand(count)
    options = {"type": kind, "iou_threshold": 0.3, "offset": 1}
    batched = partial(ops.batched_nms, boxes, scores, torch.arange(count) % 3, options)
    single = partial(getattr(ops, kind), boxes, scores, 0.3)
    expected = batched(), single()
    calls = spy_on(monkeypatch, cls)
    assert_close((batched(), single()), expected)
    assert len(calls) == 2


def test_the_attention_layer_leaves_its_function_out_on_a_cpu_only(monkeypatch):
    calls = []

    def forward(ctx, value, *others):
        calls.append((value.device.type, others[-1]))
        return value.flatten(2)

    monkeypatch.setattr(MultiScaleDeformableAttnFunction, "forward", forward)
    for device in ("cpu", "meta"):
        with torch.device(device):
            layer = ops.MultiScaleDeformableAttention(4, 2, 1, im2col_step=7)
            places = {"reference_points": torch.rand(1, 6, 1, 2), "level_start_index": None}
            layer(torch.rand(6, 1, 4), spatial_shapes=torch.tensor([[2, 3]]), **places)
    assert calls == [("meta", 7)]


class OnlyExported(RoIAlignFunction):
    @staticmethod
    def symbolic(g, *args): ...


@pytest.mark.parametrize("align", [ops.roi_align, RoIAlignFunction.apply, OnlyExported.apply])
def test_compile_func_and_pickle_see_only_the_op(align):
    def total(x):
        return align(x, ROIS, 1).sum() + RoIAlignFunction.apply(x, ROIS, output_size=1).sum()

    torch.compiler.reset()
    x = pixels()
    compiled = torch.compile(total, backend="eager", fullgraph=True)
    assert_close(torch.autograd.grad(compiled(x), x)[0], torch.full_like(x, 0.5))
    assert_close(torch.func.grad(total)(x), torch.full_like(x, 0.5))
    assert pickle.loads(pickle.dumps(align)) == align


def test_compiled_code_notices_a_later_patch(monkeypatch):
    torch.compiler.reset()
    compiled = torch.compile(ops.RoIAlign(1), backend="eager")
    assert compiled(pixels(), ROIS).item() == 1.5
    calls = spy_on(monkeypatch, RoIAlignFunction)
    assert compiled(pixels(), ROIS).item() == 1.5
    assert len(calls) == 1


def test_a_symbolic_writes_mmcvs_node():
    graph = SimpleNamespace(op=lambda *inputs, **attributes: (inputs, attributes))
    written = CLASSES["DeformRoIPoolFunction"].symbolic(graph, "x", "rois", None, (2, 3), 0.5)
    sizes = {"pooled_height_i": 2, "pooled_width_i": 3, "outputs": 1}
    numbers = {"spatial_scale_f": 0.5, "sampling_ratio_f": 0.0, "gamma_f": 0.1}
    assert written == (("mmcv::MMCVDeformRoIPool", "x", "rois"), sizes | numbers)
