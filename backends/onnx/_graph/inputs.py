"""How a kernel's tensors and sizes enter its graph."""

from typing import cast

import torch
from torch import Tensor

from compat._base.exporting import untraced
from compat.backends.onnx._graph.values import DTYPES, Node, Value, constant


def given(tensor: Tensor) -> Value:
    """Return a tensor as an input of the graph. Floats become float32, and small integers int32."""
    if tensor.dtype not in DTYPES:
        tensor = tensor.to(torch.float32 if tensor.is_floating_point() else torch.int32)
    return Node("Input", dtypes=[tensor.dtype], tensor=tensor).outputs[0]


def number(size: int | torch.SymInt | Tensor) -> Value:
    """Return a size as an int64 scalar, which stays dynamic if an exporter is following it."""
    if isinstance(size, Tensor):
        return given(size).long()
    if isinstance(size, torch.SymInt):
        return given(torch.full((), cast("int", size), dtype=torch.int64))
    return constant(size)


def fixed(size: int | torch.SymInt | Tensor) -> int:
    """Return the sample's size, which the graph then holds as a constant.

    It is only for what a model's weights or settings decide, such as its heads or levels.
    """
    with untraced():
        return int(size)
