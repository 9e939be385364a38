"""This module offers `ReduceScatter` at the path where Transformer Engine defines it."""

from compat.transformer_engine.pytorch.ops.basic._collectives import ReduceScatter

__all__ = ["ReduceScatter"]
