"""Offers the functions as ops of torch: to TorchScript, and under the original's names.

TorchScript cannot compile our dispatch, so a scripted function calls itself as an op in
`npu_compat`. Programs also call `torch.ops.torch_scatter`, and models that were saved with the
original name those ops.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any

import torch

from compat._base.aliases import suspended

_ORIGINAL = "torch_scatter"
_ITS_LIBRARIES = ("_version", "_scatter", "_segment_csr", "_segment_coo")
_ITS_OPS = """
    gather_coo gather_csr scatter_max scatter_mean scatter_min scatter_mul scatter_sum
    segment_max_coo segment_max_csr segment_mean_coo segment_mean_csr segment_min_coo
    segment_min_csr segment_sum_coo segment_sum_csr
"""

_ours = torch.library.Library("npu_compat", "FRAGMENT")
_theirs = torch.library.Library(_ORIGINAL, "FRAGMENT")


def register(functions: Mapping[str, Callable[..., Any]]) -> None:
    """Make an op of each function, and supply those of the original's ops that are missing."""
    for name, function in functions.items():
        _define(_ours, name, function)
    _load_installed_ops()
    wanted = {name: functions[name] for name in _ITS_OPS.split()} | {"cuda_version": _cuda_version}
    for name, function in wanted.items():
        if not hasattr(torch.ops.torch_scatter, name):
            _define(_theirs, name, function)


def _cuda_version() -> int:
    return -1


def _define(library: torch.library.Library, name: str, function: Callable[..., Any]) -> None:
    # A call may write to `out`, so TorchScript must neither drop it nor move it.
    schema = torch.library.infer_schema(function, mutates_args=())
    library.define(name + schema, alias_analysis="CONSERVATIVE")
    library.impl(name, function, "CompositeImplicitAutograd")


def _load_installed_ops() -> None:
    """Let an installed original take its own names, since it ends the process if they are taken."""
    with suspended([_ORIGINAL]):  # `sys.modules` may already hold this facade under that name.
        offers = (finder.find_spec(_ORIGINAL, None) for finder in sys.meta_path)
        package = next(filter(None, offers), None)
    if package is None or not package.submodule_search_locations:
        return
    for library in _ITS_LIBRARIES:
        for build in ("cuda", "cpu"):
            if found := PathFinder.find_spec(
                f"{library}_{build}", package.submodule_search_locations
            ):
                with suppress(OSError):  # A build for another torch never gets to its names.
                    torch.ops.load_library(found.origin)
                break
