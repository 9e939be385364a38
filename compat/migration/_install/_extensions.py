"""Lets a codebase import its own compiled extensions where they are not built."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

# OpenPCDet's, by the last part of their names. Its forks keep those.
SERVED = ("iou3d_nms_cuda", "roiaware_pool3d_cuda")
_UNSERVED = (
    "bev_pool_ext",
    "ingroup_inds_cuda",
    "pointnet2_batch_cuda",
    "pointnet2_stack_cuda",
    "roipoint_pool3d_cuda",
)
_VERSION = "pcdet.version"  # The build writes this file.
# These have modules with an extension's last name, such as `_C` and those that serve OpenPCDet.
_NEVER_THE_PROJECTS = (".compat.", ".torch.")


def supply(named: Sequence[str], without_cuda: bool) -> None:
    """The named ones are always replaced, and OpenPCDet's where they are missing or cannot run."""
    sys.meta_path.insert(0, _Supplier((*named, *(SERVED + _UNSERVED) * without_cuda)))
    sys.meta_path.append(_Supplier((*SERVED, *_UNSERVED, _VERSION)))


@dataclass(eq=False)
class _Supplier(MetaPathFinder, Loader):
    names: tuple[str, ...]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        dotted = f".{fullname}."
        if dotted.startswith(_NEVER_THE_PROJECTS):
            return None
        if any(dotted.startswith(f".{n}.") or dotted.endswith(f".{n}.") for n in self.names):
            return ModuleSpec(fullname, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name == _VERSION:
            vars(module)["__version__"] = "0.6.0"
        elif (last := name.rpartition(".")[2]) in SERVED:
            ours = import_module(f"compat._extensions.openpcdet.{last}")
            vars(module).update({entry: getattr(ours, entry) for entry in ours.__all__})
        else:
            vars(module)["__getattr__"] = lambda entry: _unbuilt(name, entry)


class _Unbuilt(type):
    """Any name in such an extension. It can be imported and subclassed, but not called."""

    def __getattr__(cls, entry: str) -> type:
        return _unbuilt(cls.__qualname__, entry)

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{cls._entry} is in a compiled extension that is not built here, and compat has no "
            "kernel for it"
        )


def _unbuilt(owner: str, entry: str) -> type:
    if entry.startswith("__"):
        raise AttributeError(f"{owner} has no attribute {entry!r}")
    return _Unbuilt(entry, (), {"__qualname__": f"{owner}.{entry}", "_entry": f"{owner}.{entry}"})
