"""This module offers `SwiGLU` at the path where Transformer Engine defines it."""

from compat.transformer_engine.pytorch.ops.basic.activation import SwiGLU

__all__ = ["SwiGLU"]
