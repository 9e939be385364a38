"""The functions that make values, and that join several."""

from collections.abc import Sequence

import torch

from compat.backends.onnx._graph.values import (
    Operand,
    Size,
    Value,
    elementwise,
    of_one_dtype,
    op,
)
from compat.backends.onnx._graph.values import vector as vector


def arange(count: Size) -> Value:
    """Return the int64 vector from 0 to under `count`."""
    return op("Range", *of_one_dtype(0, count, 1))


def full(filler: Operand, *sizes: Size) -> Value:
    """Return a tensor of these sizes, which holds `filler` everywhere."""
    return of_one_dtype(filler)[0].expand(*sizes)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """Return `chosen` where the condition holds, and `otherwise` elsewhere."""
    first, second = of_one_dtype(chosen, otherwise)
    if first.dtype == torch.bool:  # onnxruntime has no such kernel.
        return (condition & first) | (~condition & second)
    return op("Where", condition, first, second, dtype=first.dtype)


def maximum(first: Operand, second: Operand) -> Value:
    """Return the larger of each pair."""
    return elementwise("Max", first, second)


def minimum(first: Operand, second: Operand) -> Value:
    """Return the lesser of each pair."""
    return elementwise("Min", first, second)


def concat(values: Sequence[Value], axis: int = 0) -> Value:
    """Join values along an axis that they have."""
    return values[0] if len(values) == 1 else op("Concat", *of_one_dtype(*values), axis=axis)


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    """Join values along a new axis."""
    return concat([op("Unsqueeze", value, vector(axis)) for value in values], axis)
