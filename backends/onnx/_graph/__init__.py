"""Builds graphs of ONNX's operators at opset 18, and hands them to an exporter or to onnxruntime.

A graph is an expression over `Value`s. It holds nothing of the sample but what a kernel takes from
it by `fixed`, so every other size stays dynamic.
"""

from compat.backends.onnx._graph.functions import (
    arange,
    concat,
    full,
    maximum,
    minimum,
    stack,
    vector,
    where,
)
from compat.backends.onnx._graph.inputs import fixed, given, number
from compat.backends.onnx._graph.loops import loop
from compat.backends.onnx._graph.running import Result, run, run_all
from compat.backends.onnx._graph.values import Value, constant, op, ops

__all__ = [
    "Result",
    "Value",
    "arange",
    "concat",
    "constant",
    "fixed",
    "full",
    "given",
    "loop",
    "maximum",
    "minimum",
    "number",
    "op",
    "ops",
    "run",
    "run_all",
    "stack",
    "vector",
    "where",
]
