"""The vendor's two packages, torch_npu and mx_driving, and how to call them safely."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat._base.torch_private import keywords_of
from compat.backends import Library

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_Result = TypeVar("_Result")

torch_npu = Library("torch_npu")
mx_driving = Library("mx_driving", "ops.sparse_functional", loads_early=True)


def probe() -> str | None:
    """Return why torch_npu cannot serve this machine, or `None` if it can."""
    if torch_npu.reason:
        return torch_npu.reason
    return None if torch.npu.is_available() else "torch_npu finds no NPU"  # type: ignore[attr-defined]


@outside_the_graph
def missing_from_torch_npu(name: str, *keywords: str) -> tuple[str, ...]:
    """Return the reasons, if any, why the installed torch_npu cannot make a call.

    Older releases lack some calls, and some keywords of others.
    """
    if not hasattr(torch_npu[""], name):
        return (f"this torch_npu has no {name}",)
    return _missing_keywords(name, keywords) if keywords else ()


@cache
def _missing_keywords(name: str, keywords: tuple[str, ...]) -> tuple[str, ...]:
    if not hasattr(torch.ops.npu, name):
        return ()
    known = keywords_of(getattr(torch.ops.npu, name))
    return tuple(f"this torch_npu's {name} has no {word}" for word in keywords if word not in known)


def on_its_device(kernel: Callable[..., _Result]) -> Callable[..., _Result]:
    """Wrap a kernel so that its first tensor's NPU is the current one while it runs.

    mx_driving launches on the current device, wherever its tensors are.
    """

    @wraps(kernel)
    def run(first: Tensor, *others: Any, **options: Any) -> _Result:
        npu, index = torch.npu, first.device.index  # type: ignore[attr-defined]
        if index in (None, npu.current_device()):
            return kernel(first, *others, **options)
        with npu.device(index):
            return kernel(first, *others, **options)

    return run
