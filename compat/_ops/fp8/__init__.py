"""FP8: quantising, the scaled matmul, and the ways of choosing scales."""

from compat._ops.fp8.delayed import (
    DelayedRule,
    DelayedScaling,
    History,
    UpdateQueue,
    as_tables,
    from_tables,
)
from compat._ops.fp8.kept import KeepingScaling, KeptWeight
from compat._ops.fp8.matmul import matmul, why_not_native
from compat._ops.fp8.quantize import Quantized, amax, dequantize
from compat._ops.fp8.scaling import BlockScaling, CurrentScaling, Scaling, TileScaling

__all__ = [
    "BlockScaling",
    "CurrentScaling",
    "DelayedRule",
    "DelayedScaling",
    "History",
    "KeepingScaling",
    "KeptWeight",
    "Quantized",
    "Scaling",
    "TileScaling",
    "UpdateQueue",
    "amax",
    "as_tables",
    "dequantize",
    "from_tables",
    "matmul",
    "why_not_native",
]
