"""Enters our layers in mmengine's registry, or in mmcv 1.x's, under the keys that mmcv's have."""

import re
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from compat.mmcv._version import is_mmcv_1


def installed_version() -> str:
    """Return the version of the mmcv or mmcv-lite on the path, or "" if none can be found.

    It reads the file, because mmcv may be half imported, and a source tree has no metadata.
    """
    spec = find_spec("mmcv")
    folders = (spec and spec.submodule_search_locations) or []
    for file in [Path(folder, "version.py") for folder in folders]:
        text = file.read_text("utf-8", "replace") if file.is_file() else ""
        if version := re.search(r"""__version__ = ['"](.+?)['"]""", text):
            return version[1]
    return ""


def register_layers(layers: Iterable[tuple[str, str, str]]) -> None:
    """Enter each layer under its key, unless the key is taken.

    A layer is the name of its registry in mmcv 1.x, its key, and its dotted name in mmcv.
    """
    if is_mmcv_1():
        import_module("compat.mmcv._ops_1x").enter_in_ops()
        registries = import_module("mmcv.cnn.bricks.registry")
        for registry, key, layer in layers:
            _register(getattr(registries, registry), key, layer)
    elif find_spec("mmengine") is not None:
        models = import_module("mmengine.registry").MODELS
        for _, key, layer in layers:
            _register(models, key, layer)


def _register(registry: Any, key: str, layer: str) -> None:
    module, _, name = layer.rpartition(".")
    if key not in registry.module_dict:
        registry.register_module(key, module=getattr(import_module(f"compat.{module}"), name))
