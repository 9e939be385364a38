"""Offers the functions as ops of torch: to TorchScript, and under the original's names.

TorchScript cannot compile our dispatch, so a scripted function calls itself as an op in
`npu_compat`. Programs also call `torch.ops.torch_scatter`, and models that were saved with the
original name those ops.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any, NoReturn

import torch

from compat._base.aliases import suspended

_Functions = Mapping[str, Callable[..., Any]]

_ORIGINAL = "torch_scatter"
_ITS_LIBRARIES = ("_version", "_scatter", "_segment_csr", "_segment_coo")
_ITS_OPS = """
    gather_coo gather_csr scatter_max scatter_mean scatter_min scatter_mul scatter_sum
    segment_max_coo segment_max_csr segment_mean_coo segment_mean_csr segment_min_coo
    segment_min_csr segment_sum_coo segment_sum_csr
"""

_ours = torch.library.Library("npu_compat", "FRAGMENT")
_theirs = torch.library.Library(_ORIGINAL, "FRAGMENT")


def register(functions: _Functions) -> None:
    """Make an op of each function, and see that `torch.ops.torch_scatter` has the original's."""
    for name, function in functions.items():
        _define(_ours, name, function)
    wanted = {name: functions[name] for name in _ITS_OPS.split()} | {"cuda_version": _cuda_version}
    if folders := _folders_of_the_original():
        _supply_on_first_use(wanted, folders)
    else:
        _supply_missing(wanted)


def _cuda_version() -> int:
    return -1


def _define(library: torch.library.Library, name: str, function: Callable[..., Any]) -> None:
    # A call may write to `out`, so TorchScript must neither drop it nor move it.
    schema = torch.library.infer_schema(function, mutates_args=())
    library.define(name + schema, alias_analysis="CONSERVATIVE")
    library.impl(name, function, "CompositeImplicitAutograd")


def _folders_of_the_original() -> Sequence[str] | None:
    with suspended([_ORIGINAL]):  # `sys.modules` may already hold this facade under that name.
        offers = (finder.find_spec(_ORIGINAL, None) for finder in sys.meta_path)
        package = next(filter(None, offers), None)
    return package.submodule_search_locations if package and package.origin else None


def _supply_missing(wanted: _Functions) -> None:
    for name, function in wanted.items():
        if not hasattr(torch.ops.torch_scatter, name):
            _define(_theirs, name, function)


def _supply_on_first_use(wanted: _Functions, folders: Sequence[str]) -> None:
    """Let an installed original take its own names, since it ends the process if they are taken.

    It is loaded only once a program asks for one, because a build for another torch can crash.
    """
    namespace = vars(torch.ops.torch_scatter)

    def load(name: str) -> NoReturn:
        if name in wanted and namespace.pop("__getattr__", None):
            for library in _ITS_LIBRARIES:
                _load_library(library, folders)
            _supply_missing(wanted)
        raise AttributeError(name)  # Torch then looks the op up as usual.

    namespace["__getattr__"] = load  # The namespace is a module.


def _load_library(name: str, folders: Sequence[str]) -> None:
    builds = (PathFinder.find_spec(f"{name}_{build}", folders) for build in ("cuda", "cpu"))
    if found := next(filter(None, builds), None):
        with suppress(OSError):  # One that cannot be linked has taken no name.
            torch.ops.load_library(found.origin)
