"""How a kernel's tensors and sizes enter its graph."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import cast

import torch
from torch import Tensor

from compat._base.exporting import untraced
from compat.backends.onnx._graph.values import DTYPES, Node, Value, constant, op

# The traced sizes that the kernel at work has taken for constants, with their values.
_assumed: list[tuple[Tensor, int]] = []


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
        known = int(size)
    if isinstance(size, Tensor):
        _assumed.append((size, known))
    return known


def guarded(values: Sequence[Value]) -> Sequence[Value]:
    """Return a kernel's results, in a graph that fails if a `fixed` size is not the sample's.

    `dynamo=True` makes such a size static, but `dynamo=False` lets a user mark it as dynamic.
    """
    if not _assumed:
        return values
    changes = [op("Abs", number(size) - known) for size, known in _assumed]
    _assumed.clear()
    zero = constant([0]).take(reduce(add, changes))  # Any other index is out of range.
    return [x if x.dtype == torch.bool else x + zero.to(x.dtype) for x in values]
