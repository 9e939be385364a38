"""Transformer Engine's operations: small layers that each take one tensor and return one.

Nothing is fused across them here. This package has every name of `basic`, its placeholders
included.
"""

from compat.transformer_engine.pytorch.ops import basic
from compat.transformer_engine.pytorch.ops.basic import *  # noqa: F403
from compat.transformer_engine.pytorch.ops.linear import Linear
from compat.transformer_engine.pytorch.ops.op import (
    BasicOperation,
    FusedOperation,
    FusibleOperation,
)
from compat.transformer_engine.pytorch.ops.sequential import Sequential

__all__ = ["BasicOperation", "FusedOperation", "FusibleOperation", "Linear", "Sequential"]
__all__ += basic.__all__
__getattr__ = basic.__getattr__
