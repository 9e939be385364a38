"""The vendor's two packages, and what every call of theirs requires."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends import Library

DTYPES = (torch.float16, torch.bfloat16, torch.float32)

torch_npu = Library("torch_npu")
mx_driving = Library("mx_driving", "ops.sparse_functional", loads_early=True)


def probe() -> str | None:
    if torch_npu.reason:
        return torch_npu.reason
    return None if torch.npu.is_available() else "torch_npu finds no NPU"  # type: ignore[attr-defined]


def unfit(*args: Any) -> Iterator[str]:
    """The reasons that hold for any of the vendor's calls."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if any(tensor.dtype == torch.float64 for tensor in tensors):
        yield "an NPU has no float64"
    if any(tensor.numel() == 0 for tensor in tensors):
        yield "a tensor is empty"


def lacking(name: str, *keywords: str) -> Iterator[str]:
    """Older releases of torch_npu lack some calls, and some keywords of others."""
    if not hasattr(torch_npu[""], name):
        yield f"this torch_npu has no {name}"
    elif keywords and hasattr(torch.ops.npu, name):
        known = [
            argument.name for argument in getattr(torch.ops.npu, name).default._schema.arguments
        ]
        for keyword in keywords:
            if keyword not in known:
                yield f"this torch_npu's {name} has no {keyword}"
