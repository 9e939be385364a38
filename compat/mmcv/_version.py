"""The test that tells mmcv 1.x, which has its own registries, from 2.x, which uses mmengine's."""

from importlib.util import find_spec
from pathlib import Path


def is_mmcv_1() -> bool:
    """Return whether the installed mmcv is 1.x, judging by its files.

    It imports nothing, and reads no metadata, which a source tree on the path would lack.
    """
    spec = find_spec("mmcv")
    if spec is None:
        return False
    folders = spec.submodule_search_locations or []
    return any(Path(folder, "runner", "base_module.py").is_file() for folder in folders)
