"""Tells mmcv 1.x, with its own registries and `BaseModule`, from 2.x, which uses mmengine."""

from importlib.util import find_spec
from pathlib import Path


def is_mmcv_1() -> bool:
    """It imports nothing, and reads no metadata, which a source tree on the path would lack."""
    spec = find_spec("mmcv")
    if spec is None:
        return False
    folders = spec.submodule_search_locations or []
    return any(Path(folder, "runner", "base_module.py").is_file() for folder in folders)
