"""Enters our layers in mmengine's registry, or in mmcv 1.x's, under the names that mmcv's have."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from compat.mmcv._version import is_mmcv_1

_SPARSE = [
    *[f"{kind}{axes}d" for kind in ("SparseConv", "SubMConv") for axes in (2, 3, 4)],
    *[f"{kind}{axes}d" for kind in ("SparseConvTranspose", "SparseInverseConv") for axes in (2, 3)],
]
# By mmcv 1.x's registries. mmengine has one for them all.
_LAYERS = {
    "ATTENTION": {
        "MultiScaleDeformableAttention": "multi_scale_deform_attn.MultiScaleDeformableAttention"
    },
    "CONV_LAYERS": {
        "DCN": "deform_conv.DeformConv2dPack",
        "DCNv2": "modulated_deform_conv.ModulatedDeformConv2dPack",
        "SAC": "saconv.SAConv2d",
        **{name: f"sparse_conv.{name}" for name in _SPARSE},
    },
    "NORM_LAYERS": {"MMSyncBN": "sync_bn.SyncBatchNorm"},
    "PLUGIN_LAYERS": {"CrissCrossAttention": "cc_attention.CrissCrossAttention"},
    "UPSAMPLE_LAYERS": {"carafe": "carafe.CARAFEPack"},
}


@cache
def register() -> None:
    """It runs once, because mmdet3d later puts spconv's layers under the sparse names."""
    if is_mmcv_1():
        import_module("compat.mmcv._ops_1x").enter_in_ops()
        registries = import_module("mmcv.cnn.bricks.registry")
        for kind, layers in _LAYERS.items():
            _enter(layers, getattr(registries, kind))
    elif find_spec("mmengine") is not None:
        for layers in _LAYERS.values():
            _enter(layers, import_module("mmengine.registry").MODELS)


def _enter(layers: dict[str, str], registry: Any) -> None:
    for key, path in layers.items():
        module, _, name = path.partition(".")
        layer = getattr(import_module(f"compat.mmcv.ops.{module}"), name)
        if key not in registry.module_dict:
            registry.register_module(key, module=layer)
