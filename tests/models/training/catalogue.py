"""A small example of every module, and one training step that fits them all."""

import copy
import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import compat
import compat.spconv as spconv_1
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat import mx_driving
from compat.flash_attn import flash_attention
from compat.flash_attn.layers.rotary import RotaryEmbedding
from compat.flash_attn.losses.cross_entropy import CrossEntropyLoss
from compat.flash_attn.modules import mha, mlp
from compat.flash_attn.ops import fused_dense, layer_norm, rms_norm
from compat.flash_attn.ops.triton import layer_norm as triton_norm
from compat.mmcv import ops
from compat.mmcv.ops import merge_cells, points_sampler, sparse_conv
from compat.mx_driving import spconv as driving
from compat.mx_driving.modules import sparse_modules
from compat.spconv.pytorch.spatial import RemoveDuplicate
from compat.transformer_engine.common import recipe
from compat.xformers.ops import SwiGLU

assert_same = partial(torch.testing.assert_close, rtol=0, atol=0)

RECIPES = {
    "delayed": recipe.DelayedScaling(amax_history_len=4),
    "current": recipe.Float8CurrentScaling(),
    "mx": recipe.MXFP8BlockScaling(),
    "tiles": recipe.Float8BlockScaling(),
}


@dataclass
class Example:
    """`inputs(n)` draws tensors for n rows, boxes or samples. `call(module, *inputs)` runs them."""

    build: Callable
    inputs: Callable
    call: Callable = lambda module, *inputs: module(*inputs)
    recipe: object = None

    def module(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            module = self.build()
        with torch.no_grad():  # Some start at zero, which would hide a wrong gradient.
            for parameter in module.parameters():
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
        return module.to(compat.device())

    def draw(self, n=5):
        return placed(self.inputs(n))

    def forward(self, module, *inputs):
        """The results as plain tensors."""
        results = tree_map(_unpacked, self.call(module, *inputs))
        return tuple(leaf for leaf in tree_leaves(results) if isinstance(leaf, torch.Tensor))

    def precision(self):
        return te.autocast(enabled=self.recipe is not None, recipe=self.recipe)

    def step(self, module, inputs, through=lambda function, *inputs: function(*inputs)):
        """The outputs, the gradients and the module's state after one pass each way."""
        inputs = copy.deepcopy(inputs)
        module.zero_grad()
        with self.precision():
            outputs = through(partial(self.forward, module), *inputs)
        if losses := [output.sin().sum() for output in outputs if output.requires_grad]:
            sum(losses).backward()
        return {
            "outputs": [output.detach() for output in outputs],
            "input gradients": [tensor.grad for tensor in inputs],
            "gradients": {name: tensor.grad for name, tensor in module.named_parameters()},
            "state": _comparable_state(module),
        }


def _comparable_state(module):
    """A grouped layer pickles tensors, whose bytes hold their addresses, so those are unpickled."""
    state = copy.deepcopy(module.state_dict())
    if isinstance(module, te.GroupedLinear) and state["_extra_state"].numel():
        stored = pickle.loads(state.pop("_extra_state").numpy().tobytes())
        state.update({name: value for name, value in stored.items() if torch.is_tensor(value)})
    return state


def placed(tensors):
    return [t.detach().to(compat.device()).requires_grad_(t.requires_grad) for t in tensors]


def _unpacked(value):
    return (value.features, value.indices) if hasattr(value, "features") else value


def floats(*shape):
    return torch.randn(shape, requires_grad=True)


def sites(n, axes=3):
    extent = torch.Size([2, *[9 if axes == 1 else 5] * axes])
    cells = torch.randperm(extent.numel())[: 3 * n]
    return floats(len(cells), 4), torch.stack(torch.unravel_index(cells, extent), 1).int()


def sparse_tensor(library, features, indices):
    axes = indices.shape[1] - 1
    return library.SparseConvTensor(features, indices, [9 if axes == 1 else 5] * axes, 2)


def maps(n, channels=4):
    return floats(n, channels, 6, 6)


def rois(n):
    corner = 2 * torch.rand(n, 2)
    return torch.cat([torch.randint(2, (n, 1)), corner, corner + 1 + 2 * torch.rand(n, 2)], 1)


def _sparse(library, build, axes=3, operands=1):
    def call(module, *inputs):
        x = sparse_tensor(library, *inputs)
        return module(x if operands == 1 else [x] * operands)

    return Example(build, partial(sites, axes=axes), call)


def _there_and_back(library, axes):
    down, up = (
        getattr(library, f"{kind}{axes}d")(4, 4, 3, indice_key="down")
        for kind in ("SparseConv", "SparseInverseConv")
    )
    return library.SparseSequential(down, nn.Tanh(), up)


def _sparse_layers(library):
    """`getattr` with a default would count as a probe, from which spconv 1's names are hidden."""
    sizes = {"SparseMaxPool": (2,), "SparseAvgPool": (2,)}
    sizes |= dict.fromkeys(["SubMConv", "SparseConv", "SparseConvTranspose"], (4, 3, 3))
    for axes in range(1, 5):
        for kind, arguments in sizes.items():
            if layer := vars(library).get(f"{kind}{axes}d"):
                build = partial(layer, *arguments)
                yield layer.__name__, _sparse(library, build, axes)
        if layer := vars(library).get(f"SparseInverseConv{axes}d"):
            yield layer.__name__, _sparse(library, partial(_there_and_back, library, axes), axes)


def _spconv():
    yield from _sparse_layers(spconv)
    plain = "ToDense RemoveGrid Identity SparseReLU SparseIdentity"
    for name in [*plain.split(), "SparseGlobalMaxPool", "SparseGlobalAvgPool"]:
        yield name, _sparse(spconv, getattr(spconv, name))
    for layer in (spconv.SparseBatchNorm, spconv.modules.SparseSyncBatchNorm):
        yield layer.__name__, _sparse(spconv, partial(layer, 4))
    for layer in (spconv.JoinTable, spconv.AddTable, spconv.tables.AddTableMisaligned):
        yield layer.__name__, _sparse(spconv, layer, operands=2)
    yield "ConcatTable", _sparse(spconv, lambda: spconv.ConcatTable().add(spconv.ToDense()))
    printers = spconv.modules.PrintTensorMeta, spconv.modules.PrintCurrentTime
    for layer in (RemoveDuplicate, *printers):
        yield layer.__name__, _sparse(spconv, layer)


def _spconv_1():
    yield from _sparse_layers(spconv_1)
    for layer in (spconv_1.conv.SubMConv4d, spconv_1.conv.SparseConv4d):
        yield layer.__name__, _sparse(spconv_1, partial(layer, 4, 3, 3), axes=4)
    for layer in (spconv_1.JoinTable, spconv_1.AddTable):
        yield layer.__name__, _sparse(spconv_1, layer, operands=2)
    yield "ConcatTable", _sparse(spconv_1, lambda: spconv_1.ConcatTable().add(spconv_1.ToDense()))


def _mx_driving():
    yield from _sparse_layers(driving)
    for layer in (sparse_modules.ToDense, sparse_modules.RemoveGrid):
        yield layer.__name__, _sparse(driving, layer)
    voxels = partial(mx_driving.Voxelization, [0.5] * 3, [0, 0, 0, 1, 1, 1], 3)
    yield "Voxelization", Example(voxels, lambda n: [torch.rand(3 * n, 4)])
    yield (
        "RoIPointPool3d",
        Example(
            partial(mx_driving.RoIPointPool3d, 3),
            lambda n: (torch.rand(1, 9, 3), floats(1, 9, 4), torch.rand(1, n, 7) + 0.5),
        ),
    )
    yield (
        "NmsRotatedDistModel",
        Example(
            partial(mx_driving.NmsRotatedDistModel, {"nms_type": 0}),
            lambda n: (torch.rand(n, 7), torch.rand(n), torch.randint(3, (n,)), floats(n, 4)),
        ),
    )


def attend(module, query, value, points):
    shapes = torch.tensor([[3, 4], [2, 2]], device=query.device)
    starts = torch.tensor([0, 12], device=query.device)
    tables = {"spatial_shapes": shapes, "level_start_index": starts}
    return module(query, value=value, reference_points=points, **tables)


def _mmcv():
    # Only the submodule has the layers of four axes.
    yield from _sparse_layers(SimpleNamespace(**vars(ops) | vars(sparse_conv)))

    def on_rois(n):
        return maps(2), rois(n)

    def on_turned_rois(n):
        return maps(2), torch.cat([rois(n), torch.rand(n, 1)], 1)

    def on_maps(n):
        return [maps(n)]

    def on_two_maps(n):
        return maps(n), maps(n)

    def on_masks(n):
        return maps(n), floats(n, 9, 12, 12)

    def on_labels(n):
        return floats(n, 4), torch.randint(4, (n,))

    def on_points(n):
        return torch.rand(n, 9, 3), floats(n, 4, 9)

    def on_groups(n):
        return torch.rand(n, 9, 3), torch.rand(n, 2, 3), floats(n, 4, 9)

    def boxes(n):
        return torch.rand(n, 7) + torch.tensor([0, 0, -1, 1, 1, 1, 0])

    grid = [0.5] * 3, [0, 0, 0, 1, 1, 1]
    layers = [
        (ops.RoIAlign, (2,), on_rois),
        (ops.RoIPool, (2,), on_rois),
        (ops.PrRoIPool, (2,), on_rois),
        (ops.SimpleRoIAlign, (2, 1.0), on_rois),
        (ops.DeformRoIPool, (2,), on_rois),
        (ops.DeformRoIPoolPack, (2, 4, 3), on_rois),
        (ops.ModulatedDeformRoIPoolPack, (2, 4, 3), on_rois),
        (ops.RoIAlignRotated, (2, 1.0), on_turned_rois),
        (ops.RiRoIAlignRotated, (2, 1.0, 2, 4), on_turned_rois),
        (
            ops.BezierAlign,
            (2, 1.0, 2),
            lambda n: (maps(2), torch.cat([rois(n), 5 * torch.rand(n, 12)], 1)),
        ),
        (ops.BorderAlign, (2,), lambda n: (maps(n), rois(36 * n)[:, 1:].reshape(n, 36, 4))),
        (ops.CARAFE, (3, 1, 2), on_masks),
        (ops.CARAFENaive, (3, 1, 2), on_masks),
        (ops.CARAFEPack, (4, 2, 3, 1, 3, 1, 2), on_maps),
        (ops.CrissCrossAttention, (8,), lambda n: [maps(n, 8)]),
        (ops.CornerPool, ("top",), on_maps),
        (ops.Correlation, (), on_two_maps),
        (ops.DeformConv2d, (4, 3, 3, 1, 1), lambda n: (maps(n), maps(n, 18))),
        (ops.DeformConv2dPack, (4, 3, 3), on_maps),
        (ops.ModulatedDeformConv2d, (4, 3, 3, 1, 1), lambda n: (maps(n), maps(n, 18), maps(n, 9))),
        (ops.ModulatedDeformConv2dPack, (4, 3, 3), on_maps),
        (ops.MaskedConv2d, (4, 3, 3, 1, 1), lambda n: (maps(n), torch.randn(n, 6, 6))),
        (ops.SAConv2d, (4, 3, 3, 1, 1), on_maps),
        (ops.Conv2d, (4, 3, 3), on_maps),
        (ops.ConvTranspose2d, (4, 3, 3), on_maps),
        (ops.Linear, (6, 3), on_maps),
        (ops.MaxPool2d, (2,), on_maps),
        (ops.FusedBiasLeakyReLU, (4,), on_maps),
        (ops.PSAMask, ("collect", (2, 2)), on_maps),
        (ops.SyncBatchNorm, (4,), on_maps),
        (ops.TINShift, (), lambda n: (floats(n, 3, 4, 2), torch.randint(-1, 2, (n, 2)).int())),
        (ops.SigmoidFocalLoss, (2.0, 0.25), on_labels),
        (ops.SoftmaxFocalLoss, (2.0, 0.25), on_labels),
        (ops.QueryAndGroup, (0.7, 3), on_groups),
        (ops.GroupAll, (), on_groups),
        (points_sampler.PointsSampler, ([2] * 3, ["D-FPS", "F-FPS", "FS"], [3, 6, -1]), on_points),
        (ops.RoIAwarePool3d, (2,), lambda n: (boxes(n), torch.rand(9, 3), floats(9, 4))),
        (
            ops.RoIPointPool3d,
            (3,),
            lambda n: (torch.rand(1, 9, 3), floats(1, 9, 4), boxes(n)[None]),
        ),
        (ops.Voxelization, (*grid, 3), lambda n: [torch.rand(3 * n, 4)]),
        (
            ops.DynamicScatter,
            (*grid, True),
            lambda n: (floats(n, 4), torch.randint(2, (n, 3)).int()),
        ),
    ]
    if find_spec("mmcv"):  # They hold its ConvModule.
        cells = merge_cells.SumCell, merge_cells.ConcatCell, merge_cells.GlobalPoolingCell
        layers += [(cell, (4, 4), on_two_maps) for cell in cells]
    for layer, arguments, inputs in layers:
        yield layer.__name__, Example(partial(layer, *arguments), inputs)
    attention = Example(
        partial(ops.MultiScaleDeformableAttention, 8, 2, 2, 2, dropout=0, batch_first=True),
        lambda n: (floats(n, 3, 8), floats(n, 16, 8), torch.rand(n, 3, 2, 2)),
        attend,
    )
    yield "MultiScaleDeformableAttention", attention


def _transformer_engine():
    def rows(n):
        return [floats(n, 8)]

    matmuls = {
        "Linear": partial(te.Linear, 8, 6, parameters_split=("q", "k")),
        "LayerNormLinear": partial(te.LayerNormLinear, 8, 6, bias=False),
        "LayerNormMLP": partial(te.LayerNormMLP, 8, 12, activation="swiglu"),
        "ops.Sequential": lambda: te.ops.Sequential(te.ops.Linear(8, 6), te.ops.BasicLinear(6, 4)),
    }
    for name, build in matmuls.items():
        yield name, Example(build, rows)
        for scaling, chosen in RECIPES.items():
            yield f"{name}-{scaling}", Example(build, rows, recipe=chosen)
    for prefix, library in (("", te), ("ops.", te.ops)):
        for layer in (library.LayerNorm, library.RMSNorm):
            yield prefix + layer.__name__, Example(partial(layer, 8), rows)
    yield "ops.Bias", Example(partial(te.ops.Bias, 8), rows)
    plain = "GELU QGELU ReLU SReLU SiLU GLU GEGLU QGEGLU ReGLU SReGLU SwiGLU"
    for name in [*plain.split(), "AllReduce", "AllGather", "ReduceScatter"]:
        yield f"ops.{name}", Example(getattr(te.ops, name), rows)
    rope = te.attention.rope
    rotary = Example(
        partial(rope.RotaryPositionEmbedding, 8),
        lambda n: [floats(n, 2, 2, 8)],
        lambda module, x: rope.apply_rotary_pos_emb(x, module(len(x))),
    )
    yield "RotaryPositionEmbedding", rotary
    yield "ops.L2Normalization", Example(te.ops.L2Normalization, rows)
    yield from _transformer_engine_attention()
    yield from _transformer_engine_experts(rows)


def _transformer_engine_experts(rows):
    def by_expert(module, x):
        return module(x, [len(x) // 2, 0, len(x) - len(x) // 2])

    grouped = partial(te.GroupedLinear, 3, 8, 6)
    yield "GroupedLinear", Example(grouped, rows, by_expert)
    for scaling, chosen in RECIPES.items():
        yield f"GroupedLinear-{scaling}", Example(grouped, rows, by_expert, chosen)
    yield "Fp8Padding", Example(partial(te.Fp8Padding, 3), rows, by_expert)
    unpadding = partial(te.Fp8Unpadding, 2, 4)
    yield "Fp8Unpadding", Example(unpadding, lambda n: rows(8), lambda module, x: module(x, [1, 3]))


def _transformer_engine_attention():
    def tokens(n):
        return [floats(3, n, 8), torch.rand(3, 1, 1, 4)]

    def attend(module, x, angles):
        extra = {"encoder_output": x.flip(0)} if hasattr(module, "inter_attention") else {}
        return module(x, rotary_pos_emb=angles, **extra)

    core = Example(
        partial(te.DotProductAttention, 2, 4, 1, 0, "bshd", "padding", softmax_type="learnable"),
        lambda n: [
            floats(n, 3, 2, 4),
            *floats(2, n, 3, 1, 4).detach(),
            torch.rand(n, 1, 1, 3) < 0.3,
        ],
    )
    yield "DotProductAttention", core
    yield "DropPath", Example(te.transformer.DropPath, tokens, lambda module, x, _: module(x))
    plain = {"attention_dropout": 0, "num_gqa_groups": 1, "qk_norm_type": "RMSNorm"}
    blocks = {
        "MultiheadAttention": partial(te.MultiheadAttention, 8, 2, input_layernorm=True, **plain),
        "TransformerLayer": partial(
            te.TransformerLayer, 8, 12, 2, hidden_dropout=0, layer_type="decoder", **plain
        ),
    }
    for name, build in blocks.items():
        yield name, Example(build, tokens, attend)
        yield f"{name}-delayed", Example(build, tokens, attend, RECIPES["delayed"])


def _flash_attn():
    def tokens(n):
        return [floats(n, 3, 8)]

    def qkv(n):
        return [floats(n, 4, 3, 2, 8)]

    layers = {
        "DropoutAddLayerNorm": layer_norm.DropoutAddLayerNorm,
        "DropoutAddRMSNorm": rms_norm.DropoutAddRMSNorm,
        "RMSNorm": rms_norm.RMSNorm,
        "triton.RMSNorm": triton_norm.RMSNorm,
        "FusedDense": partial(fused_dense.FusedDense, out_features=4),
        "FusedMLP": mlp.FusedMLP,
        "Mlp": mlp.Mlp,
        "GatedMlp": partial(mlp.GatedMlp, multiple_of=4),
        "FlashMHA": partial(flash_attention.FlashMHA, num_heads=2),
    }
    for name, layer in layers.items():
        yield name, Example(partial(layer, 8), tokens)
    yield "FlashSelfAttention", Example(mha.FlashSelfAttention, qkv)
    cross = Example(mha.FlashCrossAttention, qkv, lambda layer, x: layer(x[:, :, 0], x[:, :, 1:]))
    yield "FlashCrossAttention", cross
    rotating = Example(partial(RotaryEmbedding, 4), qkv, lambda layer, x: layer(x.clone()))
    yield "RotaryEmbedding", rotating
    loss = partial(CrossEntropyLoss, reduction="sum")
    yield "CrossEntropyLoss", Example(loss, lambda n: [floats(n, 8), torch.randint(8, (n,))])


def _xformers():
    yield "SwiGLU", Example(partial(SwiGLU, 8, 6), lambda n: [floats(n, 8)])


EXAMPLES = {
    family.__name__[1:] + "." + name: example
    for family in (
        _spconv,
        _spconv_1,
        _mx_driving,
        _mmcv,
        _transformer_engine,
        _flash_attn,
        _xformers,
    )
    for name, example in family()
}
