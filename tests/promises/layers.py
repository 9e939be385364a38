"""One small instance of each kind of layer, and how it is called.

Stored files name these cases, so add cases, and never change or remove one.
"""

from copy import deepcopy
from functools import partial

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import compat.spconv as spconv1
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat import mx_driving, ops
from compat.flash_attn.flash_attention import FlashMHA
from compat.flash_attn.layers.rotary import RotaryEmbedding
from compat.flash_attn.losses.cross_entropy import CrossEntropyLoss
from compat.flash_attn.modules.mha import FlashSelfAttention
from compat.flash_attn.modules.mlp import GatedMlp
from compat.flash_attn.ops.fused_dense import FusedMLP
from compat.flash_attn.ops.rms_norm import DropoutAddRMSNorm
from compat.transformer_engine.common.recipe import DelayedScaling

SHAPE = [5, 6, 7]
VOXELS = [0.5, 0.5, 0.5], [0, 0, 0, 1, 1, 1]


def u_net(library, *middle, **options):
    return library.SparseSequential(
        library.SubMConv3d(2, 3, 3, indice_key="fine"),
        nn.BatchNorm1d(3),
        library.SparseConv3d(3, 2, (3, 2, 2), stride=2, indice_key="down", **options),
        library.SubMConv3d(2, 2, 1),
        library.SparseInverseConv3d(2, 2, (3, 2, 2), indice_key="down"),
        *middle,
    )


def spconv_net():
    branches = spconv.ConcatTable().add(spconv.Identity()).add(spconv.SparseReLU())
    return u_net(
        spconv,
        spconv.SparseBatchNorm(2),
        branches,
        spconv.JoinTable(),
        spconv.SparseConvTranspose3d(4, 2, 2, 2),
        spconv.SparseMaxPool3d(2, record_voxel_count=True),
        spconv.SparseAvgPool3d(2),
        record_voxel_count=True,
    )


def mmcv_net():
    return u_net(ops, ops.SparseConvTranspose3d(2, 2, 2), ops.SparseMaxPool3d(2, 2))


def fused_ops():
    return te.ops.Sequential(
        te.ops.RMSNorm(8), te.ops.Linear(8, 8), te.ops.SwiGLU(), te.ops.LayerNorm(4)
    )


def draw_inputs():
    """By name. A release stores the ones that it drew."""
    cells = torch.randperm(5 * 6 * 7)[:24]
    sites = torch.stack([cells % 2, cells // 42, cells // 7 % 6, cells % 7], 1).int()
    return {
        "features": torch.randn(24, 2),
        "sites": sites,
        "maps": torch.randn(1, 8, 4, 4),
        "masks": torch.rand(1, 1, 8, 8),
        "mask": torch.randn(1, 4, 4),
        "rois": torch.tensor([[0, 0.3, 0.6, 2.9, 2.2]]),
        "rotated": torch.tensor([[0, 1.7, 1.4, 2.1, 1.3, 0.4]]),
        "curves": torch.cat([torch.zeros(1, 1), 3 * torch.rand(1, 16)], 1),
        "borders": torch.tensor([0.2, 0.4, 2.6, 2.3]).repeat(1, 16, 1),
        "rows": torch.randn(6, 8),
        "labels": torch.arange(6),
        "tokens": torch.randn(6, 1, 8),
        "references": torch.rand(1, 6, 1, 2),
        "levels": torch.tensor([[2, 3]]),
        "starts": torch.tensor([0]),
        "points": torch.rand(12, 3),
        "cells": torch.randint(2, (12, 3), dtype=torch.int32),
        "cloud": torch.rand(1, 12, 3),
        "box": torch.tensor([[0.5, 0.5, 0, 1, 1, 1, 0.3]]),
        "boxes": torch.tensor([[[0.5, 0.5, 0, 1, 1, 1, 0.3]]]),
        "qkv": torch.randn(1, 5, 3, 2, 4),
        "heads": torch.randn(5, 1, 2, 4),
        "splits": [2, 0, 4],
        "length": 5,
        "nothing": None,
    }


ATTENTION = "tokens nothing nothing nothing nothing nothing references levels starts"
NO_DROPOUT = {"attention_dropout": 0}
# How to build each layer, and the names of its inputs.
LAYERS = {
    "spconv.net": (spconv_net, "sparse"),
    "spconv.global_pool": (spconv.SparseGlobalMaxPool, "sparse"),
    "mx_driving.net": (partial(u_net, mx_driving), "sparse"),
    "mmcv.net": (mmcv_net, "sparse"),
    "mmcv.attention": (partial(ops.MultiScaleDeformableAttention, 8, 2, 1, 2), ATTENTION),
    "mmcv.dcn": (partial(ops.DeformConv2dPack, 8, 2, 2), "maps"),
    "mmcv.dcn_v2": (partial(ops.ModulatedDeformConv2dPack, 8, 2, 2), "maps"),
    "mmcv.sac": (partial(ops.SAConv2d, 8, 2, 3, padding=1), "maps"),
    "mmcv.masked_conv": (partial(ops.MaskedConv2d, 8, 2, 1), "maps mask"),
    "mmcv.carafe": (partial(ops.CARAFE, 1, 1, 2), "maps masks"),
    "mmcv.carafe_pack": (partial(ops.CARAFEPack, 8, 2, 3, 1, 1, 1, 2), "maps"),
    "mmcv.criss_cross": (partial(ops.CrissCrossAttention, 8), "maps"),
    "mmcv.corner_pool": (partial(ops.CornerPool, "top"), "maps"),
    "mmcv.correlation": (ops.Correlation, "maps maps"),
    "mmcv.leaky_relu": (partial(ops.FusedBiasLeakyReLU, 8), "maps"),
    "mmcv.psa_mask": (partial(ops.PSAMask, "collect", (2, 4)), "maps"),
    "mmcv.sync_bn": (partial(ops.SyncBatchNorm, 8), "maps"),
    "mmcv.roi_align": (partial(ops.RoIAlign, 2), "maps rois"),
    "mmcv.simple_roi_align": (partial(ops.SimpleRoIAlign, 2, 1), "maps rois"),
    "mmcv.roi_pool": (partial(ops.RoIPool, 2), "maps rois"),
    "mmcv.prroi_pool": (partial(ops.PrRoIPool, 2), "maps rois"),
    "mmcv.deform_roi_pool": (partial(ops.ModulatedDeformRoIPoolPack, 2, 8, 2), "maps rois"),
    "mmcv.roi_align_rotated": (partial(ops.RoIAlignRotated, 2, 1), "maps rotated"),
    "mmcv.riroi_align": (partial(ops.RiRoIAlignRotated, 2, 1), "maps rotated"),
    "mmcv.bezier_align": (partial(ops.BezierAlign, 2, 1, 1), "maps curves"),
    "mmcv.border_align": (partial(ops.BorderAlign, 2), "maps borders"),
    "mmcv.sigmoid_focal_loss": (partial(ops.SigmoidFocalLoss, 2, 0.25), "rows labels"),
    "mmcv.softmax_focal_loss": (partial(ops.SoftmaxFocalLoss, 2, 0.25), "rows labels"),
    "mmcv.voxelization": (partial(ops.Voxelization, *VOXELS, 2), "points"),
    "mmcv.scatter": (partial(ops.DynamicScatter, *VOXELS, True), "points cells"),
    "mmcv.query_and_group": (partial(ops.QueryAndGroup, 0.5, 2), "cloud cloud"),
    "mmcv.points_sampler": (partial(ops.PointsSampler, [3]), "cloud nothing"),
    "mmcv.roiaware_pool": (partial(ops.RoIAwarePool3d, 2), "box points points"),
    "mmcv.roipoint_pool": (partial(ops.RoIPointPool3d, 3), "cloud cloud boxes"),
    "te.norm": (partial(te.RMSNorm, 8, zero_centered_gamma=True), "rows"),
    "te.rotary": (partial(te.RotaryPositionEmbedding, 4), "length"),
    "fp8.linear": (partial(te.Linear, 8, 4, parameters_split=("q", "k")), "rows"),
    "fp8.norm_linear": (partial(te.LayerNormLinear, 8, 4), "rows"),
    "fp8.mlp": (partial(te.LayerNormMLP, 8, 4, activation="swiglu"), "rows"),
    "fp8.ops": (fused_ops, "rows"),
    "fp8.experts": (partial(te.GroupedLinear, 3, 8, 4), "rows splits"),
    "fp8.layer": (
        partial(te.TransformerLayer, 8, 8, 2, 1, hidden_dropout=0, **NO_DROPOUT),
        "tokens",
    ),
    "te.attention": (
        partial(te.DotProductAttention, 2, 4, window_size=(2, 0)),
        "heads heads heads",
    ),
    "te.multihead": (partial(te.MultiheadAttention, 8, 2, fuse_qkv_params=True), "tokens"),
    "spconv1.net": (partial(u_net, spconv1), "sparse"),
    "flash_attn.mha": (partial(FlashMHA, 8, 2, causal=True), "tokens"),
    "flash_attn.attention": (partial(FlashSelfAttention, causal=True), "qkv"),
    "flash_attn.rotary": (partial(RotaryEmbedding, 4, scale_base=8), "qkv"),
    "flash_attn.gated_mlp": (partial(GatedMlp, 8, 4, multiple_of=4), "rows"),
    "flash_attn.fused_mlp": (partial(FusedMLP, 8, 4), "rows"),
    "flash_attn.norm": (partial(DropoutAddRMSNorm, 8), "rows rows"),
    "flash_attn.loss": (partial(CrossEntropyLoss, label_smoothing=0.1), "rows labels"),
}
SPARSE_TENSORS = {
    "spconv": spconv.SparseConvTensor,
    "spconv1": spconv1.SparseConvTensor,
    "mmcv": ops.SparseConvTensor,
    "mx_driving": mx_driving.SparseConvTensor,
}


def sparse_tensor(library, inputs):
    return SPARSE_TENSORS[library](inputs["features"], inputs["sites"], SHAPE, 2)


def outputs(name, layer, inputs):
    """Of the layer in eval mode, as a list of tensors."""
    library = name.partition(".")[0]
    args = [
        # flash_attn's rotary layer writes to its input.
        sparse_tensor(library, inputs) if each == "sparse" else deepcopy(inputs[each])
        for each in LAYERS[name][1].split()
    ]
    if library == "fp8":
        # The first step uses the stored scales, and the second the stored amaxes.
        return [*fp8_step(layer, *args), *fp8_step(layer, *args)]
    with torch.no_grad():
        return tensors(layer.eval()(*args))


def tensors(result):
    return [result.features, result.indices] if hasattr(result, "features") else tree_leaves(result)


def fp8_step(layer, x, *others):
    x = x.detach().requires_grad_()
    with te.autocast(recipe=DelayedScaling(amax_history_len=4)):
        y = layer(x, *others)
    return y.detach(), *torch.autograd.grad(y, x, x.detach()[..., : y.shape[-1]])
