"""Enters our layers in mmengine's registry, under the names that mmcv's have there."""

from functools import cache
from importlib import import_module

_SPARSE = [
    *[f"{kind}{axes}d" for kind in ("SparseConv", "SubMConv") for axes in (2, 3, 4)],
    *[f"{kind}{axes}d" for kind in ("SparseConvTranspose", "SparseInverseConv") for axes in (2, 3)],
]
_LAYERS = {
    "MultiScaleDeformableAttention": "multi_scale_deform_attn.MultiScaleDeformableAttention",
    "CrissCrossAttention": "cc_attention.CrissCrossAttention",
    "DCN": "deform_conv.DeformConv2dPack",
    "DCNv2": "modulated_deform_conv.ModulatedDeformConv2dPack",
    "SAC": "saconv.SAConv2d",
    "carafe": "carafe.CARAFEPack",
    "MMSyncBN": "sync_bn.SyncBatchNorm",
    **{name: f"sparse_conv.{name}" for name in _SPARSE},
}


@cache
def register() -> None:
    """It runs once, because mmdet3d later puts spconv's layers under the sparse names."""
    registry = import_module("mmengine.registry").MODELS
    for key, path in _LAYERS.items():
        module, _, name = path.partition(".")
        layer = getattr(import_module(f"compat.mmcv.ops.{module}"), name)
        if key not in registry.module_dict:
            registry.register_module(key, module=layer)
