"""Input checks of the memory of tensors that a caller passes for results."""

from itertools import combinations

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx, is_tracing_for_onnx
from compat._base.torch_private import shares_memory


def check_writable(name: str, buffer: Tensor) -> None:
    """Check that each element of `buffer` has memory of its own, unlike in an expanded tensor."""
    if is_tracing_for_onnx():
        if shares_memory(buffer):
            raise NotImplementedError(
                f"compat's write to {name} cannot be exported to ONNX with dynamo=False, because "
                "another tensor shares its memory and would miss it; try dynamo=True"
            )
        return
    # To compare strides that torch is tracing would fix them.
    if torch.compiler.is_compiling() or buffer.is_contiguous():
        return
    last = 0  # The furthest place that the axes with smaller strides reach.
    for stride, size in sorted(zip(buffer.stride(), buffer.shape, strict=True)):
        if size > 1 and stride <= last:
            raise ValueError(f"{name} overlaps itself, as an expanded tensor does")
        last += stride * (size - 1)


def check_apart(**buffers: Tensor) -> None:
    """Check that no two tensors share memory.

    Those that are not contiguous may interleave, so only their first elements are compared.
    """
    if torch.compiler.is_compiling() or is_exporting_to_onnx():
        return
    spans = {name: _own_bytes(buffer) for name, buffer in buffers.items() if buffer.numel()}
    for (first, one), (second, other) in combinations(spans.items(), 2):
        if one.start in other or other.start in one:
            raise ValueError(f"{first} and {second} must not share memory")


def _own_bytes(tensor: Tensor) -> range:
    elements = tensor.numel() if tensor.is_contiguous() else 1
    return range(tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size())
