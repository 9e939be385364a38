from collections.abc import Iterator
from typing import Any

from torch import Tensor

from compat.backends import Library

spconv = Library("spconv", "core", "cppconstants", "pytorch.functional", "pytorch.ops")
# Importing `mmcv.ops` would register its layers under the names that ours take.
mmcv = Library("mmcv", "_ext")
transformer_engine = Library("transformer_engine", "pytorch.constants", "pytorch.cpp_extensions")


def probe() -> str | None:
    libraries = (spconv, mmcv, transformer_engine)
    if any(library.load() for library in libraries):
        return None
    return "; ".join(str(library.reason) for library in libraries)


def unfit_for_cuda_kernel(*args: Any) -> Iterator[str]:
    if args[0].device.type != "cuda":
        yield "the library has this kernel for CUDA alone"
    sizes = [arg.numel() for arg in args if isinstance(arg, Tensor)]
    if min(sizes) == 0:
        yield "a tensor is empty"
    if max(sizes) >= 2**31:
        yield "a tensor is too large for 32-bit offsets"
