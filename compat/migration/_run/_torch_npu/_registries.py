"""Lets OpenMMLab's configs name the vendor's optimizers, as they can on an NPU."""

import sys
from functools import partial
from importlib import import_module

from compat.migration._install._after_import import after_import

_BUILDERS = "mmcv.runner.optimizer.builder", "mmengine.optim.optimizer.builder"


def register_optimizers_on_import() -> None:
    """Add them to the registries of mmcv 1.x and mmengine, once those are imported."""
    for builder in _BUILDERS:
        after_import(builder, partial(_register, builder))


def _register(builder: str) -> None:
    registry, optim = sys.modules[builder].OPTIMIZERS, import_module("compat.torch_npu.optim")
    for name in optim.__all__:
        if name not in registry.module_dict:
            registry.register_module(module=getattr(optim, name))
