"""The installed originals whose kernels this backend calls."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec

import torch

from compat.backends import Library


class _ForCuda(Library):
    """A library that is not imported beside an NPU, where it would take seconds to no purpose."""

    def _import(self) -> str | None:
        if hasattr(torch, "npu") and torch.version.cuda is None:
            return f"{self.name} is not used on an NPU"
        return super()._import()


class _Compiled(Library):
    """A library that is imported only if it has its first submodule, the compiled one.

    mmcv-lite lacks that, and so do other projects' packages named pointops.
    """

    def _import(self) -> str | None:
        package = None if self.name in sys.modules else find_spec(self.name)
        compiled = self._submodules[0]
        if package and not PathFinder.find_spec(compiled, package.submodule_search_locations or []):
            return f"this {self.name} has no compiled ops"
        return super()._import()


spconv = _ForCuda(
    "spconv", "constants", "core", "cppconstants", "pytorch.functional", "pytorch.ops"
)
# Importing `mmcv.ops` would register its layers under the names that ours take.
mmcv = _Compiled("mmcv", "_ext")
pointgroup_ops = _ForCuda("pointgroup_ops_cuda")
pointops = _Compiled("pointops", "_C")
torch_cluster = _ForCuda("torch_cluster")
torch_scatter = _ForCuda("torch_scatter")
transformer_engine = _ForCuda("transformer_engine", "pytorch.constants", "pytorch.cpp_extensions")
flash_attn = _ForCuda("flash_attn", "flash_attn_interface")


def probe() -> str | None:
    """Return why none of the libraries can be used, or `None` if one can."""
    libraries = (
        spconv,
        mmcv,
        flash_attn,
        pointgroup_ops,
        pointops,
        torch_cluster,
        torch_scatter,
        transformer_engine,
    )
    if any(library.load() for library in libraries):
        return None
    return "; ".join(str(library.reason) for library in libraries)
