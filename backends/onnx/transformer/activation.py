"""The activations, plain and gated. GELU is written out, since opset 18 has no operator for it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import Value, given, op, run


def _gelu(x: Value) -> Value:
    bounded = x.clamp(-30, 30)  # Past this the sigmoid is flat, and the cube could overflow.
    logit = math.sqrt(8 / math.pi) * (bounded + 0.044715 * bounded * bounded * bounded)
    return x * op("Sigmoid", logit)


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "gelu": _gelu,
    "qgelu": lambda x: x * op("Sigmoid", 1.702 * x),
    "silu": lambda x: x * op("Sigmoid", x),
    "sigmoid": lambda x: op("Sigmoid", x),
    "relu": lambda x: op("Relu", x),
    "srelu": lambda x: op("Relu", x) * op("Relu", x),
}


@backend.kernel("activation")
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    rows = given(x)
    if not gated:
        return run(_FUNCTIONS[function](rows), x.shape, dtype)
    half = rows.size(1) // 2
    product = _FUNCTIONS[function](rows[:, :half]) * rows[:, half:]
    return run(product, (x.shape[0], x.shape[1] // 2), dtype)
