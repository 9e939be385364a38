"""This module offers `AllGather` at the path where Transformer Engine defines it."""

from compat.transformer_engine.pytorch.ops.basic._collectives import AllGather

__all__ = ["AllGather"]
